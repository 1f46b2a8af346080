"""Network interfaces: a proxy for OpenAI-compatible servers (`proxy`), and MCP tools for agents (`tools`)."""
