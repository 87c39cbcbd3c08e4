"""Five voices and a Narrator, each with a journal, living on one lane."""
