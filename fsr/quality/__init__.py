"""No-reference face quality."""
