"""The queries as the tools of a Model Context Protocol server. It needs the `mcp` extra."""

import asyncio
from typing import Any

import msgspec
from mcp import stdio_server, types
from mcp.server import Server, ServerRequestContext

import mapper
from mapper.analyzer.library import Library
from mapper.analyzer.queries.catalogue import (
    INSTRUCTIONS,
    QUERIES,
    answer_briefly,
    arguments_schema,
    description,
    parse_query,
)
from mapper.errors import MapperError


def mcp_server(library: Library) -> Server[Any]:
    only_reads = types.ToolAnnotations(read_only_hint=True, idempotent_hint=True, open_world_hint=False)
    tools = [
        types.Tool(
            name=name, description=description(query), input_schema=arguments_schema(query), annotations=only_reads
        )
        for name, query in QUERIES.items()
    ]

    async def list_tools(_context: ServerRequestContext[Any], _request: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=tools)

    async def call_tool(_context: ServerRequestContext[Any], call: types.CallToolRequestParams) -> types.CallToolResult:
        return await asyncio.to_thread(_call, library, call)

    return Server(
        "mapper",
        version=mapper.__version__,
        instructions=INSTRUCTIONS,
        on_list_tools=list_tools,
        on_call_tool=call_tool,
    )


def serve_stdio(library: Library) -> None:
    """Returns when the client closes standard input."""

    async def serve(server: Server[Any]) -> None:
        async with stdio_server() as (reading, writing):
            await server.run(reading, writing, server.create_initialization_options())

    asyncio.run(serve(mcp_server(library)))


def _call(library: Library, call: types.CallToolRequestParams) -> types.CallToolResult:
    library.refresh()
    try:
        text = answer_briefly(library, parse_query(call.name, call.arguments or {})).json
    except MapperError as error:
        return types.CallToolResult(content=[types.TextContent(text=str(error))], is_error=True)
    return types.CallToolResult(content=[types.TextContent(text=text)], structured_content=msgspec.json.decode(text))
