"""Free text in the Ask pane: a language model that the user names picks the queries, and words the answer."""
