"""The Ask pane, in a browser."""

import shutil

from mapper.analyzer import export_page
from mapper.analyzer.ready import QUESTIONS
from tests.analyzer.board import write_samples
from tests.analyzer.endpoint import KEY, calls, mock_endpoint, says
from tests.analyzer.models import AWKWARD_NAMES


def pose(analyzer, query):
    analyzer.pane().locator(".questions button").nth(list(QUESTIONS).index(query)).dispatch_event("click")
    analyzer.settle()
    return analyzer.pane().locator(".answer")


def test_an_exported_page_answers_every_question_with_links(analyzer, cli, folder, digits, tmp_path):
    for name in ("digits", "searched"):
        shutil.copytree(folder / name, tmp_path / "both" / name)
    names, column = [layer.name for layer in digits.profile.layers], digits.profile.channels[0].column
    write_samples(tmp_path / "both/board.measured.csv", [*names[:3], AWKWARD_NAMES[0]], column)
    (tmp_path / "both/cut.measured.csv").write_text("inference,layer\n")
    cli("analyze", "both", "--export", "page.html")
    pane = analyzer.visit((tmp_path / "page.html").as_uri(), "dump=digits/details.json&pane=ask")
    assert pane.locator("form").count() == 0

    for query in QUESTIONS:
        text = pose(analyzer, query).text_content()
        assert text.startswith(QUESTIONS[query].text)
        assert ".Times and rates are simulated" in text, query
        assert not any(word in text for word in ("undefined", "NaN", "[object")), query

    pose(analyzer, "channel_statistics")
    exported = [
        (row["Channel"], float(row["Mean MB/s"]), float(row["Variation %"])) for row in analyzer.export("Channels")
    ]
    assert exported == [
        (f"{each.direction} {each.column}:{each.channel}", each.mean_mb_s, each.variation_percent)
        for each in digits.profile.channels
    ]

    answer = pose(analyzer, "channel_minimum")
    answer.get_by_label("Rates").select_option("cut.measured.csv")
    assert "no column is headed" in answer.locator(".error").text_content()
    answer.get_by_label("Rates").select_option("board.measured.csv")
    analyzer.settle()
    assert "every time: in all 12 runs" in answer.locator(".lead").text_content()
    assert (AWKWARD_NAMES[0] in answer.text_content(), answer.locator("img").count()) == (True, 0)
    for name in (names[0], f"read {column}:0"):
        answer.locator(".lead").get_by_role("link", name=name, exact=True).click()
        assert analyzer.selected_name() == name
    assert {url.split(":")[0] for url in analyzer.requests} <= {"file", "data", "blob"}


def test_an_export_of_many_dumps_says_which_comparisons_it_lacks(analyzer, folder, tmp_path, monkeypatch):
    monkeypatch.setattr("mapper.analyzer.resources._COMPARISONS_EXPORTED", 1)
    export_page([folder / name / "details.json" for name in ("awkward", "cpu", "awkward_wide")], tmp_path / "page.html")
    answer = analyzer.visit((tmp_path / "page.html").as_uri(), "pane=ask&ask.question=compare").locator(".answer")
    assert "strategy greedy → data_parallel" in answer.locator(".lead").text_content()
    answer.get_by_label("Compared with").select_option("cpu/details.json")
    assert "Export these two alone" in answer.locator(".error").text_content()


def test_the_keyboard_asks_and_follows_links_in_sentences_and_tables(analyzer, visit, digits):
    pane, keyboard = visit("digits", "pane=ask"), analyzer.page.keyboard

    def tab_to(selector):
        for _ in range(40):
            keyboard.press("Tab")
            if analyzer.page.evaluate("selector => document.activeElement.matches(selector)", selector):
                return analyzer.page.evaluate("document.activeElement.textContent")
        raise AssertionError(f"Tab does not reach {selector}")

    pane.get_by_role("button", name=QUESTIONS["channel_minimum"].text).press("Enter")
    analyzer.settle()
    assert "ask.question=channel_minimum" in analyzer.page.url
    layer = tab_to(".lead a")
    keyboard.press("Enter")
    assert analyzer.selected_name() == layer in {each.name for each in digits.profile.layers}
    tab_to(".answer tbody tr")
    analyzer.keys("Home", "ArrowDown")
    channel = tab_to(".answer td a")
    keyboard.press("Enter")
    assert analyzer.selected_name() == channel == pane.locator("tbody tr td:first-child").nth(1).text_content()
    assert analyzer.page.evaluate("document.activeElement.matches('.answer tbody *')"), "the focus stays in the table"
    assert pane.locator("tbody a[tabindex='0']").count() <= 3, "Tab skips the links of the other rows"


def test_a_layer_of_the_other_compile_opens_there(analyzer, visit):
    pane = visit("cpu", "pane=ask&ask.question=compare&ask.other=awkward/details.json")
    pane.locator("tbody").get_by_role("link", name=AWKWARD_NAMES[0]).click()
    analyzer.page.locator(".inspector h2", has_text=AWKWARD_NAMES[0]).wait_for()
    assert analyzer.page.get_by_label("Dump").input_value() == "awkward/details.json"


def test_free_text_shows_its_queries_and_stays_text(analyzer, server, monkeypatch):
    with mock_endpoint() as mock:
        monkeypatch.setattr(server, "endpoint", mock.endpoint())
        pane = analyzer.visit(server.url, "dump=awkward/details.json&pane=ask&select=layer:0:1")
        assert ("127.0.0.1" in pane.text_content(), mock.requests) == (True, [])
        reply = f"{AWKWARD_NAMES[0]} takes 98765 µs. <img src=x onerror=alert(2)> [a](javascript:alert(3)) {KEY}"
        mock.script = [calls(("layers", "{}"), ("<u>x</u>", "{}")), says(reply), (500, {"error": "<u>Down</u>"})]
        question = pane.get_by_label("Your question")
        question.fill("<u>Which</u> is slow?")
        question.press("Enter")
        assert pane.locator(".reply").text_content() == reply.replace(KEY, "[key]")
        assert "98765" in pane.locator(".exchange .notice").text_content()
        assert pane.locator(".step b").all_text_contents() == ["layers", "<u>x</u>"]
        assert AWKWARD_NAMES[1] in mock.requests[0]["messages"][0]["content"], "the model learns of the selection"
        pane.locator(".step summary").first.press("Enter")
        assert "the most time goes to" in pane.locator(".step .lead").text_content()
        pane.locator(".reply a").click()
        assert analyzer.selected_name() == AWKWARD_NAMES[0]

        question.fill("And then?")
        question.press("Enter")
        assert "status 500: <u>Down</u>" in pane.locator(".exchange > .said > .error").text_content()
        assert question.input_value() == "And then?"
        assert [each["role"] for each in mock.requests[-1]["messages"]] == ["system", "user", "assistant", "user"]

        mock.script = [lambda _: mock.closing.wait()]
        question.press("Enter")
        pane.get_by_role("button", name="Stop").click()
        pane.get_by_text("Stopped.").wait_for()
        assert analyzer.page.locator("img, u").count() == 0
        assert KEY not in analyzer.page.content()
        assert all(url.startswith((server.url.partition("?")[0], "data:", "blob:")) for url in analyzer.requests)
    analyzer.page.goto("about:blank")
