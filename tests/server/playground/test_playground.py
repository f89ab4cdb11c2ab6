"""The playground, in Chromium, against a real server."""

import base64
import json
import math
import os
import re
import subprocess
import sys

import pytest
from playwright.sync_api import expect

from benchmarks.support.photos import CAPTION, encoded, image_part, photo, question
from nolan_client.ask import SHADES
from nolan_vllm.method.modes import MODES
from tests.support.chat import LEADING, ask

CHAT = "**/v1/chat/completions"
PICTURE = encoded(photo("chelsea").resize((90, 60)))
MARKUP = "<img src=x onerror=alert(1)> &amp; <b>bold"


@pytest.fixture
def page(tiny, blank):
    blank.goto(tiny.url)
    expect(blank.get_by_label("Model")).to_have_value(tiny.model)
    blank.get_by_label("Max tokens").fill("6")
    pick(blank)
    return blank


def choose(page, name, data, kind="image/png"):
    page.set_input_files("#file", {"name": name, "mimeType": kind, "buffer": data})


def pick(page, name="cat.png", data=PICTURE, alone=True):
    while alone and page.locator("#chosen button").count():
        page.locator("#chosen button").first.click()
    choose(page, name, data)
    expect(page.get_by_role("button", name=f"Remove {name.strip()}")).to_be_visible()


def finished(page):
    expect(page.locator("#stop")).to_be_hidden()
    return page.locator(".turn:last-child .text").all_text_contents()


def answers(page, text=None):
    if text:
        page.locator("#question").fill(text)
    page.locator("#ask").click()
    return finished(page)


def show_divergence(page):
    page.get_by_role("radio", name="Divergence").check()


def add_fields(page, **fields):
    page.route(CHAT, lambda route: route.continue_(post_data=json.dumps(route.request.post_data_json | fields)))


def make_it_say(page, text):
    """Returns the fields that do it."""
    fields = {"structured_outputs": {"choice": [text]}, "max_tokens": 99}
    add_fields(page, **fields)
    return fields


def test_files_come_under_a_policy_and_only_from_their_folder(tiny):
    for path in ("/", "/playground/main.js"):
        assert "default-src 'none'" in tiny.http.get(path).headers["content-security-policy"]
    for name in ("missing.js", "%2e%2e", "..%2f__init__.py", "%00"):
        assert tiny.http.get(f"/playground/{name}").status_code == 404


def test_each_side_is_what_the_api_answers_by_default(tiny, page):
    off, nolan = (ask(tiny, question(PICTURE), max_tokens=6, nolan_mode=mode) for mode in ("off", None))
    with page.expect_request(lambda sent: sent.method == "POST" and "nolan_mode" not in sent.post_data) as sent:
        assert answers(page) == [off["text"], nolan["text"]]
    assert not {"gamma", "nolan_cutoff"} & set(sent.value.post_data_json)
    assert sent.value.post_data_json["messages"] == question(PICTURE)
    expect(page.locator(".nolan .applied")).to_have_text(
        "{mode} · gamma {gamma:g} · cutoff {cutoff:g}".format(**nolan["nolan"])
    )
    expect(page.locator(".off .status")).to_have_text("6 tokens, cut off at the limit")


def test_each_side_continues_its_own_conversation(tiny, page):
    first = answers(page)
    pick(page, "scan.pdf", pdf := encoded(photo("coins").resize((60, 40)), "PDF"))
    pick(page, alone=False)
    second = answers(page, "And these?")
    more = {"role": "user", "content": [image_part(pdf), *question(PICTURE, "And these?")[0]["content"]]}
    for mode, before, after in zip(("off", None), first, second, strict=True):
        messages = [*question(PICTURE), {"role": "assistant", "content": before}, more]
        assert after == ask(tiny, messages, max_tokens=6, nolan_mode=mode)["text"]
    expect(page.locator(".question")).to_have_text([CAPTION, "And these?"])

    page.get_by_label("Gamma").fill("0")
    page.locator(".again").first.click()
    assert finished(page) == [first[0]] * 2
    expect(page.locator(".nolan header").last).to_have_text("NoLan is offbecause gamma is 0")

    choose(page, "notes.txt", b"words", "text/plain")
    expect(page.get_by_role("alert")).to_contain_text("not a picture")
    answers(page, "   ")
    expect(page.get_by_role("alert")).to_contain_text("Type a question")
    expect(page.locator(".turn")).to_have_count(3)
    page.get_by_role("button", name="Start over").click()
    expect(page.locator(".turn")).to_have_count(0)


def test_objects_are_marked_on_both_sides_and_fix_shows_what_it_removed(default, blank):
    blank.goto(default.url)
    pick(blank, "coffee.png", encoded(photo("coffee")))
    blank.get_by_label("Objects that are not found").select_option("fix")
    blank.get_by_label("Max tokens").fill("40")
    assert "farm" not in answers(blank, LEADING)[1]
    for side in ("off", "nolan"):
        expect(blank.locator(f".{side} .text .supported").first).to_be_visible()
    expect(blank.locator(".nolan .removed .unsupported").last).to_have_text("farm")


def test_a_baseline_says_what_it_compared(page):
    page.locator("#mode").select_option("vcd")
    make_it_say(page, "A cat")
    answers(page)
    show_divergence(page)
    page.locator(".word").first.hover()
    expect(page.get_by_role("tooltip")).to_contain_text("Chance with a noisy picture")
    expect(page.locator(".nolan h3")).to_contain_text("VCD")


@pytest.mark.lora
def test_the_controls_reach_the_request(tiny, page):
    expect(page.locator("#mode option")).to_contain_text(["default", *(f"{mode}: " for mode in MODES if mode != "off")])
    page.get_by_label("Model").select_option("adapter")
    page.locator("#mode").select_option("base")
    for label, value in {"Gamma": "2.5", "Cutoff": "0", "Temperature": "0.7"}.items():
        page.get_by_label(label, exact=True).fill(value)
    page.locator("#question").fill("Whose cat?")
    add_fields(page, seed=1)
    fields = {"model": "adapter", "gamma": 2.5, "nolan_cutoff": 0, "temperature": 0.7, "max_tokens": 6, "seed": 1}
    expected = [ask(tiny, question(PICTURE, "Whose cat?"), nolan_mode=mode, **fields) for mode in ("off", "base")]
    assert answers(page) == [each["text"] for each in expected] and expected[0]["text"] != expected[1]["text"]


def test_words_are_shaded_and_give_their_numbers_to_pointer_and_keyboard(tiny, page):
    fields = make_it_say(page, "A tortoiseshell cat, 猫猫.")
    show_divergence(page)
    page.locator("#question").press("Enter")
    assert finished(page) == ["A tortoiseshell cat, 猫猫."] * 2
    words, tooltip = page.locator(".word"), page.get_by_role("tooltip")
    expect(words).to_have_text(["A", "tortoiseshell", "cat", ",", "猫", "猫", "."])

    trace = ask(tiny, question(PICTURE), nolan_trace=True, **fields)["trace"]
    ends = ["".join(entry["token"] for entry in trace[: index + 1]).strip() for index in range(len(trace))]
    entries = [entry for entry, end in zip(trace, ends, strict=True) if len("A") < len(end) <= len("A tortoiseshell")]
    entries = [entry for entry in entries if entry["token"].strip()]
    assert len(entries) > 1

    page.locator(".again").press("Tab")
    expect(words.first).to_be_focused()
    page.keyboard.press("ArrowRight")
    expect(tooltip.locator("td:first-child")).to_have_text([entry["token"] for entry in entries])
    shown = [float(cell) for cell in tooltip.locator("td:nth-child(2)").all_inner_texts()]
    assert shown == pytest.approx([entry["divergence"] for entry in entries], abs=0.01)
    chance = tooltip.locator("td:nth-child(3)").first.inner_text().strip("<%")
    assert float(chance) == pytest.approx(100 * math.exp(entries[0]["logprob_with_image"]), abs=0.06)
    expect(words.nth(1)).to_have_class(f"word shade-{sum(max(shown) >= floor for floor in SHADES) - 1}")

    page.keyboard.press("Escape")
    expect(tooltip).to_be_hidden()
    page.keyboard.press("Tab")
    expect(page.locator("#code summary")).to_be_focused()
    words.nth(3).hover()
    expect(tooltip.locator("td").first).to_have_text(",")

    floors = list(SHADES)  # the terminal's
    expect(page.locator("#legend li")).to_have_text([f"< {floors[1]}", *(f"≥ {floor}" for floor in floors[1:])])
    expect(page.get_by_text("a hint, not a verdict")).to_be_visible()


def test_markup_stays_text(page):
    make_it_say(page, MARKUP)
    pick(page, MARKUP)
    assert answers(page, MARKUP) == [MARKUP, MARKUP]
    show_divergence(page)
    page.locator(".word").first.hover()
    expect(page.get_by_role("tooltip")).to_contain_text("<")
    expect(page.locator("#snippet")).to_contain_text(MARKUP)
    expect(page.locator("b, img[onerror]")).to_have_count(0)


def test_a_picture_can_be_dropped_or_pasted(page):
    send = """([how, bytes]) => {
        const data = new DataTransfer();
        data.items.add(new File([new Uint8Array(bytes)], `${how}.gif`));
        const options = { bubbles: true, dataTransfer: data, clipboardData: data };
        document.body.dispatchEvent(new (how === "drop" ? DragEvent : ClipboardEvent)(how, options));
    }"""
    for how, width in {"drop": 17, "paste": 18}.items():
        page.evaluate(send, [how, list(encoded(photo("coins").resize((width, 9)), "GIF"))])
        expect(page.get_by_alt_text(f"{how}.gif")).to_have_js_property("naturalWidth", width)


def test_a_picture_that_the_browser_cannot_show_is_still_answered(page):
    expected = answers(page)
    page.get_by_role("button", name="Start over").click()
    pick(page, "cat.tiff", encoded(photo("chelsea").resize((90, 60)), "TIFF"))
    expect(page.locator(".no-preview")).to_be_visible()
    assert answers(page) == expected


def test_stop_ends_both_requests_and_keeps_the_text(page):
    add_fields(page, ignore_eos=True, max_tokens=900)
    ended = []
    page.on("requestfailed", lambda sent: ended.append(sent.failure))
    page.evaluate("""() => new MutationObserver((_, observer) => {
        if (!document.querySelector(".word")) return;
        observer.disconnect();
        document.getElementById("form").requestSubmit();
        window.refusal = document.getElementById("error").textContent;
        document.getElementById("stop").click();
    }).observe(document.getElementById("turns"), { childList: true, subtree: true })""")
    assert answers(page)[1]
    assert "still being answered" in page.evaluate("refusal")
    expect(page.locator(".status")).to_contain_text(["stopped", "stopped"])
    expect(page.get_by_role("alert")).to_be_hidden()
    while len(ended) < 2:
        page.wait_for_event("requestfailed")
    assert ended == ["net::ERR_ABORTED"] * 2


def test_errors_are_in_plain_words_and_the_page_recovers(page):
    alert = page.get_by_role("alert")
    failures = {
        "did not answer": lambda route: route.abort(),
        "failed: HTTP status 502": lambda route: route.fulfill(status=502, body="<h1>Bad Gateway</h1>"),
        f"busy.*{MARKUP[:10]}": lambda route: route.fulfill(status=503, json={"error": {"message": MARKUP}}),
        "broke off": lambda route: route.fulfill(body=": keep-alive\n\n"),
        "failed: it died": lambda route: route.fulfill(body='data: {"error": {"message": "it died"}}\n\n'),
    }
    for words, failure in failures.items():
        page.route(CHAT, failure)
        answers(page)
        expect(alert).to_contain_text(re.compile(words))
        page.unroute(CHAT)
    pick(page, "notes.png", b"not a picture")
    answers(page)
    expect(alert).to_contain_text(re.compile("refused the request: .*image", re.IGNORECASE))
    pick(page)
    assert all(answers(page))
    expect(alert).to_be_hidden()


def test_it_works_behind_a_path_prefix_and_a_key(tiny, blank):
    def gateway(route):
        path = route.request.url.removeprefix(tiny.url)
        if not path.startswith("/team/nolan/"):
            route.fulfill(status=404)
        elif "/v1/" in path and route.request.headers.get("authorization") != "Bearer s3cret":
            route.fulfill(status=401, json={"error": "Unauthorized"})
        else:
            route.continue_(url=tiny.url + path.removeprefix("/team/nolan"))

    blank.route("**/*", gateway)
    blank.goto(f"{tiny.url}/team/nolan/")
    alert, key = blank.get_by_role("alert"), blank.get_by_label("API key")
    expect(alert).to_contain_text("needs an API key")
    blank.locator("#ask").click()
    expect(alert).to_contain_text("Choose a picture")
    blank.get_by_role("button", name="Use a sample").click()
    expect(blank.get_by_alt_text("coffee.jpg")).to_be_visible()
    blank.get_by_label("Max tokens").fill("2")
    for wrong, words in {"wrong": "did not accept", "s3cret…": "not ASCII"}.items():
        key.fill(wrong)
        key.blur()
        expect(alert).to_contain_text(words)
    key.fill("s3cret")
    key.press("Enter")
    assert all(finished(blank))
    snippet = blank.locator("#snippet").text_content()
    assert f"{tiny.url}/team/nolan/v1" in snippet
    assert "$VLLM_API_KEY" in snippet
    assert "s3cret" not in snippet


def test_the_copied_code_gets_the_same_answer(page, tmp_path):
    name, text = "Zoë's $HOME cat.png", 'It\'s "100%s" `true` $(echo a) \\n {b}!\n猫?'
    picture = encoded(photo("chelsea"))
    assert len(base64.b64encode(picture)) > 2**17  # Linux's limit for one argument
    (tmp_path / name).write_bytes(picture)
    pick(page, name, picture)
    page.get_by_role("button", name="Use a sample").click()
    expect(page.get_by_alt_text("coffee.jpg")).to_be_visible()
    page.get_by_label("Gamma").fill("3")
    page.get_by_label("API key").fill("s3cret")
    answers(page)
    expected = answers(page, text)[1]
    page.get_by_label("Gamma").fill("0")  # the code is of the request that was answered
    page.locator("#code summary").click()

    def run(language, *command):
        page.get_by_role("radio", name=language).check()
        page.get_by_role("button", name="Copy").click()
        expect(page.locator("#copied")).to_have_text("Copied")
        code, env = page.evaluate("navigator.clipboard.readText()"), os.environ | {"VLLM_API_KEY": "s3cret"}
        return subprocess.check_output([*command, "-c", code], cwd=tmp_path, env=env, text=True)

    chunks = [json.loads(line[6:]) for line in run("curl", "bash").splitlines() if line.startswith("data: {")]
    assert "".join(chunk["choices"][0]["delta"].get("content", "") for chunk in chunks) == expected
    assert run("Python", sys.executable).strip() == expected.strip()


def test_it_fits_a_phone_and_follows_dark_mode(page):
    page.set_viewport_size({"width": 320, "height": 568})
    page.emulate_media(color_scheme="dark")
    make_it_say(page, "Unbroken" * 6)
    pick(page, "long name " * 20 + ".png")
    answers(page)
    expect(page.locator(".nolan .text")).to_be_in_viewport()
    page.locator("#code summary").click()
    show_divergence(page)
    page.locator(".word").click()
    assert page.get_by_role("tooltip").evaluate("box => box.offsetWidth > 0 && box.scrollWidth <= box.clientWidth")
    assert page.evaluate("document.documentElement.scrollWidth") == 320
    background = page.evaluate("getComputedStyle(document.body).backgroundColor")
    assert max(map(int, re.findall(r"\d+", background))) < 64
