"""The limits on input: the page that lists them, and a trial of each under caps on memory and time."""
