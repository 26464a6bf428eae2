"""Result tables and the summary text, in the ids of the input."""
