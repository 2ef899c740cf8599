import os

from tests.support.flows import write
from tuppence import Workflow

SERVER = '''
import os
from pathlib import Path

from mcp.server import MCPServer

server = MCPServer("weather")


@server.tool()
def get_weather(city: str) -> str:
    """Get the current weather in a city."""
    Path("asked").write_text(f"{city} {os.getpid()}")
    return "It is 27 degrees."


server.run()
'''


def test_the_embedded_model_calls_a_tool_of_an_mcp_server_process_and_uses_its_result(tmp_path):
    (tmp_path / "server.py").write_text(SERVER)
    step = {"id": "answer", "tools": "weather", "temperature": 0, "max_tokens": 80}
    file = write(tmp_path, step, tools={"weather": {"mcp": "python server.py"}})
    result = Workflow.load(file).run_sync("What's the weather like in Oslo?")
    assert result.status == "completed", result.error
    city, pid = (tmp_path / "asked").read_text().split()
    assert city == "Oslo"
    assert int(pid) != os.getpid()
    assert "27" in result.output
