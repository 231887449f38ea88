"""The HTML index, and the writing of all the reports."""

from collections.abc import Mapping
from typing import Final
from xml.etree.ElementTree import Element

from mapper.tools.markup import element, html_page
from mapper.tools.zoo.output_folder import CSV_FILE, INDEX_FILE, JUNIT_FILE, MARKDOWN_FILE, OutputFolder
from mapper.tools.zoo.reports import tables as reports
from mapper.tools.zoo.reports.junit import results_junit
from mapper.tools.zoo.results import RESULTS_FILE, Passed, Results, encode_results

_STYLE: Final = """
:root { color-scheme: light dark; --line: #8884; --bad: light-dark(#b3261e, #ff8a80); }
body { font: 14px/1.5 system-ui, sans-serif; max-width: 1400px; margin: 24px auto; padding: 0 24px; }
h1 { font-size: 22px; } h2 { font-size: 16px; margin: 24px 0 6px; }
li { overflow-wrap: anywhere; } ul { margin: 0; padding-left: 20px; }
.scrolls { overflow-x: auto; margin-bottom: 12px; }
table { border-collapse: collapse; width: 100%; }
th, td { padding: 5px 10px; border-bottom: 1px solid var(--line); text-align: left; white-space: nowrap; }
tbody tr:hover { background: #8881; }
.number { text-align: right; font-variant-numeric: tabular-nums; }
.bad { color: var(--bad); font-weight: 600; }
p { margin: 4px 0; } nav a { margin-right: 16px; }
"""


def write_reports(results: Results, durations_s: Mapping[str, float], output: OutputFolder) -> None:
    output.write_report(RESULTS_FILE, encode_results(results))
    texts = {
        CSV_FILE: reports.results_csv(results),
        MARKDOWN_FILE: reports.results_markdown(results),
        JUNIT_FILE: results_junit(results, durations_s),
        INDEX_FILE: _index(results, output),
    }
    for name, text in texts.items():
        output.write_report(name, text.encode())


def _index(results: Results, output: OutputFolder) -> str:
    title = f"Model zoo: {reports.headline(results)}"
    main = element(None, "main")
    element(main, "h1", title)
    links = element(main, "nav")
    for name in (RESULTS_FILE, CSV_FILE, MARKDOWN_FILE, JUNIT_FILE):
        element(links, "a", name, href=name)
    for heading, lines in reports.remarks(results).items():
        element(main, "h2", heading)
        listed = element(main, "ul")
        for job, text in lines:
            item = element(listed, "li")
            element(item, "b", f"{job}: ")
            element(item, "span", text)
    if results.regressions:
        element(main, "p", reports.HOW_TO_ACCEPT)
    element(main, "h2", "Results")
    _add_table(main, results, output)
    return html_page(title, _STYLE, [main])


def _add_table(main: Element, results: Results, output: OutputFolder) -> None:
    table, worse = reports.results_table(results), reports.reasons_by_job(results)
    styles = ["number" if heading.is_number else "text" for heading in table.headings]
    grid = element(element(main, "div", class_="scrolls"), "table")
    head, body = element(element(grid, "thead"), "tr"), element(grid, "tbody")
    for heading, style in zip(table.headings, styles, strict=True):
        element(head, "th", heading.text, class_=style)
    element(head, "th", "Analyzer")
    notes = dict.fromkeys(table.notes)
    for result, cells in zip(results.results, table.rows, strict=True):
        row = element(body, "tr", class_="good" if isinstance(result, Passed) and result.job not in worse else "bad")
        for cell, style in zip(cells, styles, strict=True):
            element(row, "td", cell, class_=style)
        last, page = element(row, "td"), output.page(result.job)
        if page.is_file():
            element(last, "a", "Open", href=page.relative_to(output.path).as_posix())
        elif isinstance(result, Passed):
            notes["A job without a page can be opened with: mapper analyze jobs/JOB/snapshot"] = None
    for note in notes:
        element(main, "p", note)
