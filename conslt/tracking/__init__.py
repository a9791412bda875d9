"""Progress in the terminal and in MLflow. The only package that imports MLflow."""
