"""Face hallucination methods that are fitted in closed form."""
