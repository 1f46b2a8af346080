"""Converting selections into inputs for hosts: the vision-language models that answer questions about them."""
