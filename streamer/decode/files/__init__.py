"""Files as a source of messages: each row or line is one, and its number is its offset."""
