"""What several ladders share."""
