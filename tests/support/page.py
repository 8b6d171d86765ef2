"""Drives the exported page as a person would, and reads what it shows."""

import re
from collections import Counter

from fabriclog.replay.phrases import size

_SMALLEST_TEXT = """() => {
  const walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
  let smallest = Infinity;
  while (walker.nextNode()) {
    const range = document.createRange();
    range.selectNode(walker.currentNode);
    const { height } = range.getBoundingClientRect();
    if (height && walker.currentNode.data.trim()) smallest = Math.min(smallest, height);
  }
  return smallest;
}"""
_OVERRUNS = """() => [...document.querySelectorAll("section, #summary > div, nav, .host > .name")]
  .filter((box) => box.scrollWidth > box.clientWidth + 1).map((box) => box.id || box.textContent)"""


def exported(cli, folder, *options, name="page.html"):
    cli.ok("export", "html", "--output", folder / name, *options)
    return folder / name


def position(page):
    return page.text_content("#position")


def texts(page, selector):
    return page.locator(selector).all_text_contents()


def go_to(page, typed):
    page.fill("#go", typed)
    page.press("#go", "Enter")


def find(page, typed):
    page.fill("#find", typed)
    page.press("#find", "Enter")


def copied(page, button):
    page.click(button)
    page.wait_for_selector("#message:has-text('Copied')")
    return page.evaluate("navigator.clipboard.readText()")


def open_list(page, selector):
    """Press a list's own button until it shows every row."""
    more = page.locator(f"{selector} > .more > button", has_text=re.compile("Show (all|[0-9])"))
    while more.count():
        # A real click waits for two frames, and these lists are opened hundreds of times.
        more.dispatch_event("click")


def levels(page):
    """The hosts that are drawn as being in trouble, and how."""
    return page.evaluate(
        "Object.fromEntries([...document.querySelectorAll('.host[data-level]')]"
        ".map((host) => [host.dataset.host, host.dataset.level]))"
    )


def shares(page):
    """The thousandths of a GPU that the bars give each job on each host."""
    drawn = page.evaluate(
        "[...document.querySelectorAll('.share')].map((share) =>"
        " [share.closest('.host').dataset.host, share.dataset.job, Number(share.dataset.milli)])"
    )
    return {(host, job): milli for host, job, milli in drawn if milli}


def shown(page):
    """The totals, the holders with their amounts, and the open faults."""
    open_list(page, "#holders")
    open_list(page, "#faults")
    totals = dict.fromkeys(("gpus", "allocations", "queued", "faults", "kv", "events"), 0)
    for name, text in page.evaluate(
        "[...document.querySelectorAll('[data-total]')].map((n) => [n.dataset.total, n.textContent])"
    ):
        totals[name] = float(re.search(r"[0-9.]+", text.replace(",", ""))[0])
    holders = zip(texts(page, "#holders .job"), texts(page, "#holders .amount"), strict=True)
    faults = page.evaluate(
        "[...document.querySelectorAll('#faults .fault')].map((n) => n.dataset.key)"
    )
    return totals, dict(holders), sorted(key.removeprefix("fault:") for key in faults)


def stated(state):
    """What `shown` should give, from what the command `state` prints."""
    overview = state.overview(limit=None)
    totals, sections = overview.totals, overview.sections
    milli, memory = Counter(), Counter()
    for row in sections["holders"].rows.to_pylist():
        milli[row["job"]] += int(row["gpu_milli"])
        memory[row["job"]] += int(row["bytes"])

    def amount(job):
        if milli[job]:
            return f"{milli[job] / 1000:,g} GPU{'s' * (milli[job] != 1000)}"
        return size(memory[job]).replace(".0 ", " ") if memory[job] else ""

    return (
        {name: totals[name] for name in ("allocations", "queued", "faults")}
        | {
            "gpus": totals["gpu_milli_held"] / 1000,
            "kv": totals["kv_blocks"],
            "events": state.events,
        },
        {job: amount(job) for job in milli},
        sorted(sections["faults"].rows["fault"].to_pylist()),
    )


def assert_fits(page):
    """Nothing is wider than the screen or its own box, and all text can be read."""
    assert page.evaluate("document.documentElement.scrollWidth - innerWidth") <= 0
    assert page.evaluate(_OVERRUNS) == []
    assert page.evaluate(_SMALLEST_TEXT) >= 11
