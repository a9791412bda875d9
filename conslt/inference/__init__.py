"""Loading models and decoding with them."""
