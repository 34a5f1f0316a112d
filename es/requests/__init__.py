"""From flags or keywords to the request of a workflow. The commands and the API share this."""
