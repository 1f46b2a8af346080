"""Fixed texts, written by a language model, against which the audio scores of a query are standardized."""

# Each line is a comma-separated list of prompts.
_COMMON_SOUND_LINES = (
    "a man speaking, a woman speaking, a conversation, a lecture, a narrator over music, a sports commentator",
    "a synthetic voice, children playing, a crowd murmuring, cheering, applause, laughter, shouting, whispering",
    "coughing, breathing, snoring, whistling, chewing, footsteps",
    "music, background music, a song, a choir, an orchestra, a piano, a guitar, a violin, drums, a trumpet",
    "electronic music, rock music, a film soundtrack, a video game, a jingle",
    "silence, a quiet room, faint background noise, static hiss, an electrical hum, microphone rumble, a click",
    "a beep, a steady tone, an alarm, a siren, a phone ringing, a bell, a car horn",
    "traffic, a car passing, an engine idling, a motorcycle, a train, an airplane, a boat",
    "wind, thunder, a stream, a running tap, splashing, dripping, rustling leaves",
    "birds singing, a crow, ducks, insects, frogs, a cat, a cow, sheep, a horse, a pig, a wild animal growling",
    "a door, knocking, creaking, keys jingling, typing, paper rustling, dishes clattering, frying, a toilet flushing",
    "a fan, a vacuum cleaner, a washing machine, a drill, hammering, scraping, factory machines",
    "a thud, glass breaking, metal clanging, a ball bouncing, a gunshot, an explosion, a whoosh",
)
_NEGATIVE_LINES = (
    "a woman folds a blanket, a man ties his tie, a child draws a house, two friends hug, a waiter carries a tray",
    "someone waves, a girl climbs a ladder, he puts on a hat, she looks at the camera, people wait in a queue",
    "an old man on a bench, a bride and groom, a nurse in a corridor, a dancer on a stage, a boy with a kite",
    "a zebra, a butterfly on a flower, a goldfish, a spider web, a sleeping panda, a turtle, a cactus, an oak tree",
    "a castle on a hill, a desert, a wheat field, a bridge, a rainbow, the moon, a library, a shop window",
    "a blue suitcase, a wooden table, a pair of boots, a birthday cake, a cup of tea, a flag, a mirror, a gold ring",
    "a pie chart, a table of prices, the title appears, a diagram of the heart, a chess board, a street sign",
    "the history of Rome, how to file taxes, the exam schedule, a recipe for soup, why leaves are green, a new phone",
    "a player takes a penalty, a skier on a slope, a yoga pose, a painter at an easel, a close-up of a hand",
    "when does she leave, who wins the prize, the package arrives, he finds the letter, a parked van",
)

# Sounds that occur in many videos. They compete with the query for each segment.
COMMON_SOUND_PROMPTS = tuple(", ".join(_COMMON_SOUND_LINES).split(", "))
# Queries that are not about sound. They measure what a segment scores for unrelated text.
NEGATIVE_PROMPTS = tuple(", ".join(_NEGATIVE_LINES).split(", "))
