"""Books, turned into chapters of flowing paragraphs."""
