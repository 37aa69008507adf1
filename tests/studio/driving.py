import os
import shutil

import pytest
from playwright.sync_api import expect

MARKUP = "<img src=x onerror=alert(1)><script>alert(2)</script>&amp;'\""
CLIPBOARD = {"permissions": ["clipboard-read", "clipboard-write"]}
DESKTOP = {"viewport": {"width": 1280, "height": 800}}
PHONE = {"viewport": {"width": 360, "height": 700}}


def installed(*names):
    if not (found := next(filter(None, map(shutil.which, names)), None)):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{names[0]} is not on PATH")
    return found


def in_language(value, language):
    if isinstance(value, dict):
        return value.get(language) or {key: in_language(one, language) for key, one in value.items()}
    return [in_language(one, language) for one in value] if isinstance(value, list) else value


def percents(probabilities):
    return pytest.approx([100 * p for p in probabilities], abs=0.051)


def shown(studio, selector):
    return [float(text.removesuffix("%")) for text in studio.texts(f"{selector} .value")]


def keep_one_question(studio):
    for _ in range(3):
        last = studio.view.locator(".question").last
        last.locator("summary").click()
        last.get_by_label("Remove the question").click()


def hidden_parts(page, selector):
    """The texts of those elements that are cut short, or lie beyond the side of the window or their box."""
    return page.locator(selector).evaluate_all(
        """parts => parts.filter((part) => {
            const edge = Math.min(innerWidth, part.closest(".scroll")?.getBoundingClientRect().right ?? 1e9);
            return part.getBoundingClientRect().right > edge + 1 || part.scrollWidth > part.clientWidth + 1;
        }).map((part) => part.value ?? part.textContent)"""
    )


class Studio:
    """The page, as a user meets it."""

    def __init__(self, page, url, view):
        self.page, self.faults = page, []
        self.view = page.locator("main > div:not([hidden])")
        page.set_default_timeout(60_000)
        page.on("pageerror", lambda error: self.faults.append(error.stack))
        page.on("dialog", lambda dialog: self.faults.append(dialog.message))
        page.on("console", self._logged)
        page.on("request", lambda sent: sent.url.startswith(f"{url}/") or self.faults.append(sent.url))
        page.goto(f"{url}/#{view}")

    def _logged(self, message):
        if message.type == "error" and not message.text.startswith("Failed to load resource"):  # a 4xx
            self.faults.append(message.text)

    def go(self, view):
        link = self.page.locator(f"nav [href='#{view}']")
        link.click()
        expect(link).to_have_attribute("aria-current", "page")

    def field(self, label):
        return self.view.get_by_label(label, exact=True).locator("visible=true")

    def choose(self, name):
        self.view.get_by_role("radio", name=name, exact=True).check()

    def start(self):
        self.view.locator("button.primary").click()

    def run(self):
        self.start()
        self.finish()
        assert not (problems := self.texts(".problem")), problems

    def finish(self):
        expect(self.view.locator("button.running")).to_have_count(0)

    def texts(self, selector):
        return self.view.locator(selector).all_text_contents()

    def saved(self, button):
        with self.page.expect_download() as saving:
            self.view.get_by_role("button", name=button, exact=True).click()
        return saving.value.path().read_text("utf-8")

    def press(self, name):
        self.view.get_by_role("button", name=name, exact=True).locator("visible=true").first.click()

    def values(self, label):
        return self.field(label).evaluate_all("fields => fields.map((field) => field.value)")

    def paste(self, field, text):
        self.page.evaluate("(text) => navigator.clipboard.writeText(text)", text)
        field.select_text()
        self.page.keyboard.press("Control+v")

    def upload(self, name, text, place=0):
        file = {"name": name, "mimeType": "", "buffer": text.encode()}
        self.view.locator("[type=file]").nth(place).set_input_files(file)

    def refused(self):
        """Run. Gives the one problem, and the field that it is shown beside."""
        self.start()
        self.finish()
        (said,) = self.texts(".problem")
        field = self.view.locator("[aria-describedby=fault]")
        expect(field).to_be_focused()
        expect(self.view.locator("#fault")).to_be_in_viewport()
        return said, field.evaluate("field => field.ariaLabel ?? (field.labels[0] ?? field).innerText.trim()")

    def switch_language(self):
        self.page.locator("header button[lang]").click()

    def fits(self):
        return self.page.evaluate("() => document.documentElement.scrollWidth <= innerWidth")
