"""What the formats that give Arrow columns share."""
