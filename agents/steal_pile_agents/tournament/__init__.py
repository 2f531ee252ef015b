"""Policy comparison on duplicate decks, with confidence intervals, ratings and reports."""
