"""The colours. Each only repeats what a sign or a word already says."""

BACKGROUND = "#11141c"
PANEL = "#1b2030"
LINE = "#39415a"
MUTED = "#8892b0"
TEXT = "#d8dff5"
BLUE = "#6cb2ff"
VIOLET = "#c39bff"
TEAL = "#3f9fae"
GREEN = "#6fdc8c"
AMBER = "#ffc15e"
RED = "#ff6b7a"

TONES = {"calm": BLUE, "good": GREEN, "warning": AMBER, "bad": RED}
CLUSTERS = (BLUE, AMBER, GREEN, "#ff8ac4", VIOLET, "#4fd8d8", "#ff9461", "#c8dd5a", "#7f8cff", "#d9b899")
