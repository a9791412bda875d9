"""A study's HTML report, and its tables for a paper."""
