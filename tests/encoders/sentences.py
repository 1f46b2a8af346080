"""Three unrelated sentences, in two languages."""

ENGLISH_TEXTS = [
    "The central bank raised interest rates again.",
    "Preheat the oven.",
    "Our goalkeeper saved two penalties.",
]
GERMAN_TEXTS = [
    "Die Zentralbank hat die Zinsen wieder erhöht.",
    "Den Ofen vorheizen.",
    "Unser Torwart hielt zwei Elfmeter.",
]
