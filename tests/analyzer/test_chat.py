"""Free text, against a mock endpoint."""

import http.client
import json
import socket

import pytest

from mapper.analyzer.chat.conversation import MOST_QUERIES, MOST_REQUESTS
from mapper.analyzer.chat.endpoint import Endpoint
from mapper.analyzer.chat.figures import unsupported_figures
from mapper.analyzer.queries.catalogue import QUERIES
from mapper.analyzer.server import AnalyzerServer
from tests.analyzer.browser import serving
from tests.analyzer.endpoint import KEY, calls, mock_endpoint, says


@pytest.fixture(scope="module")
def chatting(folder):
    with serving(folder) as server:
        server.resources.entries()
        yield server


@pytest.fixture
def mock(chatting):
    with mock_endpoint() as running:
        chatting.endpoint = running.endpoint()
        yield running


def post(server, token=None, connection=None, **changes):
    digest = server.resources.library.compile("digits").digest
    asked = {"compile": "digits/details.json", "digest": digest, "question": "Why?"} | changes
    connection = connection or http.client.HTTPConnection(*server.server_address, timeout=30)
    connection.request("POST", f"/chat.json?token={token or server.token}", json.dumps(asked))
    response = connection.getresponse()
    body = response.read().decode()
    connection.close()
    assert KEY not in body
    return json.loads(body) if response.status == 200 else (response.status, body)


def test_the_model_picks_queries_and_the_page_learns_which(chatting, mock, digits):
    slowest = max(digits.profile.layers, key=lambda layer: layer.latency_cycles)
    time_us = 1000 * digits.target.milliseconds(slowest.latency_cycles)
    mock.script = [
        calls(("layers", '{"limit": 1'), ("drop_tables", "{}")),
        calls(("layers", '{"limit": 1}'), ("overview", {"compile": "searched"})),
        says(f"{slowest.name} takes {time_us:.2f} µs, and draws 7.7171 W."),
    ]
    earlier = [{"question": f"question {each}", "reply": f"reply {each}"} for each in range(6)]
    reply = post(chatting, earlier=earlier, selected="this one")

    assert [(step["query"], step["error"] is None) for step in reply["steps"]] == [
        *(("layers", False), ("drop_tables", False), ("layers", True), ("overview", True))
    ]
    assert reply["text"]["parts"][0]["key"] == f"layer:0:{slowest.layer}"
    assert (reply["unsupported_figures"], reply["error"]) == (["7.7171"], None)

    first, _, last = mock.requests
    assert (first["path"], first["authorization"], first["model"]) == (
        "/v1/chat/completions",
        f"Bearer {KEY}",
        "mock-model",
    )
    assert [tool["function"]["name"] for tool in first["tools"]] == list(QUERIES)
    assert "$ref" not in json.dumps(first["tools"])
    system, *talk = (message["content"] for message in first["messages"])
    assert ("this one" in system, talk[0], talk[-1], len(talk)) == (True, "question 2", "Why?", 9)
    assert digits.summary.ip not in json.dumps(first), "nothing of the compile is sent before a query asks for it"
    results = [message for message in last["messages"] if message["role"] == "tool"]
    assert [each["tool_call_id"] for each in results] == ["id0", "id1", "id0", "id1"]
    assert "no JSON object" in results[0]["content"]
    assert "unknown query" in results[1]["content"]
    assert json.loads(results[2]["content"])["layers"]["rows"][0]["layer"] == slowest.name
    assert "local_search" in results[3]["content"]


def test_nothing_is_sent_without_an_endpoint_the_token_or_a_question(chatting, mock):
    assert post(chatting, token="wrong")[0] == 403
    assert post(chatting, question="")[0] == post(chatting, question="?" * 4001)[0] == 400
    assert "Reload the page" in post(chatting, digest="stale")[1]
    chatting.endpoint = None
    assert post(chatting) == (404, "Free text needs a server that was started with --chat-url.")
    assert mock.requests == []


def hang_up(handler):
    handler.connection.shutdown(socket.SHUT_RDWR)


@pytest.mark.parametrize(
    ("response", "words"),
    [
        ((401, {"error": {"message": f"Bad key {KEY[:10]}"}}), "status 401. Set MAPPER_CHAT_KEY"),
        ((404, {"error": {"message": f"No model for {KEY}."}}), "status 404: No model for [key]. Check --chat-url"),
        ((429, {"error": "Slow down"}), "status 429: Slow down. Ask again later"),
        ((502, b"<html>Bad gateway</html>"), "status 502. Ask again later"),
        ((307, b""), "a redirect, which is not followed"),
        ((200, {"error": {"message": "Out of credit"}}), "Out of credit"),
        ((200, b"<html>Welcome \xff</html>"), "is no chat completion"),
        ((200, {"choices": []}), "is no chat completion"),
        ((200, b" " * (2 << 20)), "is over 1 MB"),
        (says(None), "reply is empty"),
        (says("It is", "length"), "cut the reply short"),
        (hang_up, "The connection to 127.0.0.1"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_failure_is_explained_and_keeps_the_queries_before_it(chatting, mock, response, words):
    mock.script = [calls(("overview", "")), response]
    reply = post(chatting)
    assert words in reply["error"]
    assert KEY[:10] not in reply["error"]
    assert ([step["query"] for step in reply["steps"]], len(mock.requests)) == (["overview"], 2)


def stay_silent(handler):
    handler.server.closing.wait()


def trickle(handler):
    handler.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n")
    while not handler.server.closing.wait(0.02):
        handler.wfile.write(b" ")


@pytest.mark.parametrize("response", [stay_silent, trickle])
def test_a_slow_endpoint_times_out(chatting, mock, response):
    chatting.endpoint, mock.script = mock.endpoint(timeout_s=0.2), [response]
    assert "did not answer within 0.2 s" in post(chatting)["error"]


def test_an_endpoint_that_does_not_listen_is_explained(chatting):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        chatting.endpoint = Endpoint(f"http://127.0.0.1:{unused.getsockname()[1]}", "mock-model")
        assert "Connection refused. Check that it runs" in post(chatting)["error"]


def test_a_model_that_never_answers_is_stopped(chatting, mock):
    mock.script = [calls(("overview", "{}"))] * MOST_REQUESTS + [calls(*[("overview", "{}")] * (MOST_QUERIES + 1))]
    for steps in (MOST_REQUESTS, 0):
        reply = post(chatting)
        assert (len(reply["steps"]), "kept calling queries" in reply["error"]) == (steps, True)


def test_nothing_more_is_sent_once_the_page_has_left(chatting, mock):
    def leave_and_call(handler):
        connection.sock.shutdown(socket.SHUT_WR)
        handler.reply(*calls(("overview", "{}")))

    mock.script = [leave_and_call, says("Nobody reads this.")]
    connection = http.client.HTTPConnection(*chatting.server_address, timeout=30)
    assert (post(chatting, connection=connection)["error"], len(mock.requests)) == ("Stopped.", 1)


def test_a_key_that_the_endpoint_repeats_does_not_reach_the_page(chatting, mock):
    escaped = json.dumps({"layer": KEY}).replace("s", "\\u0073", 1)
    mock.script = [calls(("layers", escaped), (KEY, {KEY: KEY})), says(f"Your key is {KEY}.")]
    assert post(chatting)["text"]["parts"] == ["Your key is [key]."]


def test_only_numbers_that_no_query_gave_are_flagged():
    sources = ['{"mb_s": 4284.62, "change_us": -0.566, "channel": "read 23:1", "small": 1.5e-05}']
    assert unsupported_figures("1. 4,285 or 4284.6 on 23:1\n2. 0.57 less, 0.000015, conv99 in int8", sources) == ()
    assert unsupported_figures("4,284 MB/s, 4284.7, 0.56 and 12%, 12", sources) == ("4,284", "4284.7", "0.56", "12")


def test_the_command_passes_on_the_endpoint_and_refuses_a_bad_one(cli, folder, mock, monkeypatch):
    started = []
    monkeypatch.setattr(AnalyzerServer, "serve_forever", lambda server: started.append(server.endpoint))
    monkeypatch.setenv("MAPPER_CHAT_KEY", f" {KEY}\n")
    command, model = ("analyze", folder / "cpu", "--no-browser"), ("--chat-model", "mock-model")
    cli(*command)
    finished = cli(*command, "--chat-url", mock.url, *model, "--chat-timeout", 30)
    assert (started, mock.requests) == ([None, mock.endpoint()], [])
    assert "goes to 127.0.0.1" in finished.err
    assert KEY not in finished.out + finished.err
    for flags, cure in (
        (("--chat-url", mock.url), "Give both"),
        (model, "Give both"),
        (("--chat-url", mock.url.removeprefix("http://"), *model), "not an http or https address"),
        (("--chat-url", "http://127.0.0.1:port/v1", *model), "not an http or https address"),
        (("--chat-url", mock.url.replace("//", "//me:secret@"), *model), "Put the key in MAPPER_CHAT_KEY"),
        (("--chat-url", mock.url, *model, "--export", "page.html"), "serves nothing"),
    ):
        assert cure in cli(*command, *flags, status=2).err
    monkeypatch.setenv("MAPPER_CHAT_KEY", f"Bearer {KEY}")
    assert "the key alone" in cli(*command, "--chat-url", mock.url, *model, status=2).err
