"""One kind of loop: its `body` is a frozen graph, `schedules` lay it out, and `writer` emits it."""
