"""The view: keys change a query, and each answer is drawn."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable

from msgspec.structs import replace
from rich.segment import Segment
from rich.style import Style
from textual import events
from textual.app import App, ComposeResult
from textual.geometry import Region
from textual.strip import Strip
from textual.widget import Widget

from phased.top import pages
from phased.top.cells import Line
from phased.top.protocol import SORTS, Frame, Query

REFRESH_SECONDS = 0.5
_LONGEST_FILTER = 40
_ACTIONS = {
    "q": "quit",
    "ctrl+c": "quit",
    "ctrl+z": "suspend_process",
    "ctrl+l": "repaint",
    "up": "move(-1)",
    "k": "move(-1)",
    "down": "move(1)",
    "j": "move(1)",
    "pageup": "turn(-1)",
    "pagedown": "turn(1)",
    "home": "turn(-1000000)",
    "end": "turn(1000000)",
    "enter": "open",
    "escape": "close",
    "s": "sort(1)",
    "S": "sort(-1)",
    "r": "reverse",
    "/": "filter",
    "m": "metric",
    "h": "hosts",
    " ": "pause",
    "?": "help",
    "f1": "help",
}


class Sheet(Widget):
    """Ready-made lines. A DataTable would measure and style every cell at every refresh."""

    ALLOW_SELECT = False

    def __init__(self) -> None:
        super().__init__()
        self.lines: list[Line] = []

    def show(self, lines: list[Line]) -> None:
        before, self.lines = self.lines, lines
        changed = [y for y, line in enumerate(lines) if before[y : y + 1] != [line]]
        if changed:
            self.refresh(*(Region(0, y, self.size.width, 1) for y in changed))

    def render_line(self, y: int) -> Strip:
        line = self.lines[y] if y < len(self.lines) else []
        plain = Style()
        strip = Strip([Segment(text, style or plain) for text, style, _ in line])
        return strip.adjust_cell_length(self.size.width, plain)


class Top(App[None]):
    ENABLE_COMMAND_PALETTE = False
    CSS = "Screen { overflow: hidden; } Sheet { width: 100%; height: 100%; }"

    def __init__(self, ask: Callable[[Query], Awaitable[Frame]], wish: Query) -> None:
        super().__init__(ansi_color=True)  # the terminal's own colours, light or dark
        self.frame: Frame | None = None
        self.orphaned = False  # the collector has gone
        self.sheet = Sheet()
        self._ask, self._wish = ask, wish
        self._shown = replace(wish)  # the query that `frame` answers
        self._cursor = 0  # in the whole list
        self._helping = self._typing = False
        self._changed = asyncio.Event()

    def compose(self) -> ComposeResult:
        yield self.sheet

    def on_mount(self) -> None:
        self.app_resume_signal.subscribe(self.sheet, lambda _: self.action_repaint())
        self.run_worker(self._keep_drawing())

    async def _keep_drawing(self) -> None:
        while True:
            self._changed.clear()
            query = self._next_query()
            try:
                self.frame = frame = await self._ask(query)
            except EOFError:
                self.orphaned = True
                self.exit()
                return
            self._shown = query
            if frame.undecided and not (query.choosing or self._wish.host):
                self.action_hosts()
            elif not query.thread and self._cursor >= max(frame.matches, 1):
                self.action_move(0)  # the list has shrunk
            else:
                self._draw(frame, query)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._changed.wait(), REFRESH_SECONDS)

    def _next_query(self) -> Query:
        wish = self._wish
        room = self.size.height - pages.HEAD - pages.HEADINGS - 1
        wish.count = max(room // (1 if wish.choosing else pages.THREAD_LINES), 1)
        wish.samples = self.size.width
        last_page = max(self.frame.matches - wish.count, 0) if self.frame else 0
        if not self._shown.thread:
            wish.first = min(wish.first, last_page)
        wish.first = min(max(wish.first, self._cursor - wish.count + 1), self._cursor)
        return replace(wish)

    def _draw(self, frame: Frame, query: Query) -> None:
        width, height = self.size
        cursor = self._cursor - query.first
        if self._helping:
            page = pages.help_page()
        elif query.choosing:
            page = pages.hosts(frame, cursor, width)
        elif query.thread:
            page = pages.detail(frame, width, height - pages.HEAD - 1)
        else:
            page = pages.threads(frame, cursor, width)
        lines = [*pages.head(frame, query, width), *page, *[[]] * height][: height - 1]
        last = pages.prompt(query) if self._typing else pages.keys(frame, query, self._listing)
        self.sheet.show([*lines, last])

    @property
    def _listing(self) -> bool:
        return not (self._helping or self._wish.thread)

    def _change(self, *, rewind: bool = False, **fields: object) -> None:
        self._wish = replace(self._wish, **fields)
        self._cursor = 0 if rewind else self._cursor
        self._changed.set()

    def on_resize(self) -> None:
        self._change()

    def on_mouse_scroll_up(self) -> None:
        self.action_move(-1)

    def on_mouse_scroll_down(self) -> None:
        self.action_move(1)

    def on_click(self, event: events.Click) -> None:
        line = event.screen_y - pages.HEAD - pages.HEADINGS
        entry = line // (1 if self._shown.choosing else pages.THREAD_LINES)
        if 0 <= entry < self._shown.count and self._listing:
            self.action_move(self._shown.first + entry - self._cursor)
            if event.chain > 1:
                self.action_open()

    async def on_key(self, event: events.Key) -> None:
        """Not with bindings and an Input, which lose what is typed before the focus has moved."""
        event.prevent_default()
        key, text = event.character if event.is_printable else event.key, self._wish.filter
        if self._typing and event.is_printable:
            self._filter(f"{text}{key}")
        elif self._typing and key in ("backspace", "ctrl+u"):
            self._filter(text[:-1] if key == "backspace" else "")
        elif self._typing and key == "enter":
            self._typing = False
            self._change()
        elif key in _ACTIONS:
            await self.run_action(_ACTIONS[key])

    def on_paste(self, event: events.Paste) -> None:
        if self._typing:
            self._filter(self._wish.filter + event.text.strip())

    def _filter(self, text: str) -> None:
        self._change(filter=text[:_LONGEST_FILTER], rewind=True)

    def action_move(self, step: int) -> None:
        if self.frame and not (self._wish.thread or self._shown.thread):
            self._cursor = max(min(self._cursor + step, self.frame.matches - 1), 0)
            self._change()

    def action_turn(self, step: int) -> None:
        self.action_move(step * self._wish.count)

    def action_open(self) -> None:
        """What is under the cursor on the screen, however the list has been reordered since."""
        if not (self.frame and self._listing):
            self.action_close()
            return
        index = self._cursor - self._shown.first
        if 0 <= index < len(self.frame.hosts):
            host = self.frame.hosts[index].host
            self._change(host=host, choosing=False, filter="", paused=False, rewind=True)
        elif 0 <= index < len(self.frame.rows):
            self._change(thread=self.frame.rows[index].key)

    def action_close(self) -> None:
        if self._helping:
            self.action_help()
        elif self._wish.thread:
            self._change(thread=None)
        elif self._typing or self._wish.filter:
            self._typing = False
            self._change(filter="", rewind=True)
        elif self._wish.choosing:
            self._change(choosing=False, rewind=True)

    def action_sort(self, step: int) -> None:
        self._change(sort=SORTS[(SORTS.index(self._wish.sort) + step) % len(SORTS)], rewind=True)

    def action_reverse(self) -> None:
        self._change(reverse=not self._wish.reverse, rewind=True)

    def action_filter(self) -> None:
        if self._listing:
            self._typing = True
            self._change()

    def action_metric(self) -> None:
        if self.frame and self.frame.daemon and self.frame.metric:
            names = list(self.frame.daemon.metrics)
            self._change(metric=names[(names.index(self.frame.metric) + 1) % len(names)])

    def action_hosts(self) -> None:
        if self.frame and self.frame.remote:
            self._helping = self._typing = False
            self._change(choosing=True, thread=None, filter="", rewind=True)

    def action_pause(self) -> None:
        self._change(paused=not self._wish.paused)

    def action_repaint(self) -> None:
        self.sheet.refresh()

    def action_help(self) -> None:
        self._helping = not self._helping
        self._change()
