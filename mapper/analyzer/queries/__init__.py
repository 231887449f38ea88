"""The questions that can be asked of a compile. The Ask pane, the MCP server and free text all answer with these."""
