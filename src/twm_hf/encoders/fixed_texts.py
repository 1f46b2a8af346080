"""The texts that are compared with every video, whatever the query. They are model-written.

The base checkpoint stores their embeddings. After a change here, call `VisionTextEncoder.save_fixed_embeddings`.
"""

# `VisualCalibration` measures a query against these texts, and its weights were fitted with them. They vary in subject,
# and in length: one third each are names, short captions and long descriptions.
REFERENCE_TEXTS = (
    "a horse",
    "an aeroplane",
    "a forest",
    "a baby",
    "a bridge",
    "a pizza",
    "a map",
    "a train",
    "a bedroom",
    "a bar chart",
    "a church",
    "a desert",
    "a hospital",
    "fireworks",
    "a hammer",
    "a swimming pool",
    "a woman is slicing vegetables on a board",
    "children are playing in a park",
    "a singer performs on a stage",
    "someone is typing on a keyboard",
    "a woman applies make-up in front of a mirror",
    "a teacher writes on a whiteboard",
    "a player throws the ball into the basket",
    "waves break against the rocks",
    "a person opens a cardboard box",
    "soldiers march down a street",
    "a lion walks through tall grass",
    "a ship enters the harbour",
    "a customer pays at the counter",
    "hands fold a sheet of paper",
    "workers assemble machines in a factory",
    "smoke rises from a volcano",
    "an elderly woman in a purple scarf sells spices at a busy market while shoppers walk past her stall",
    "an aerial view of a green valley with a winding river, a small village and mountains in the distance",
    "a close-up of a chef pouring sauce over a plate of pasta and then sprinkling it with herbs",
    "a young woman sits on the floor of her room and shows the clothes that she has bought to the camera",
    "an orchestra plays in a large concert hall, with the conductor seen from behind and the audience in darkness",
    "protesters carrying flags and banners gather in a square in front of a government building",
    "a family sits around a wooden table in the living room, laughing and playing a card game",
    "a black and white film in which a detective lights a cigarette in a rainy alley at night",
    "a person in a dark jacket walks along a corridor, stops at a door and takes out a key",
    "heavy traffic of lorries and buses crawls along a motorway in thick fog, seen from above",
    "a barber trims the beard of a customer and then holds up a mirror to show him the result",
    "a presenter stands in front of a weather map and points to a storm approaching the coast",
    "hikers with large backpacks put up a tent beside a lake and cook over a camp fire",
    "a diagram with arrows and labels explains how blood flows through the chambers of the heart",
    "students in gowns throw their caps into the air on the lawn of a university",
    "passengers with suitcases queue at the security gates of a crowded airport terminal",
)

# The classes for the zero-shot detection of slides and talks.
SLIDE_PROMPTS = ("a presentation slide with text", "a screenshot of a computer screen", "a page of a text document")
SPEAKER_PROMPTS = ("a person talking to the camera", "a speaker giving a talk", "an interview")
_OTHER_PROMPTS = (
    "a photo of people doing something",
    "a photo of a room",
    "a photo of a street",
    "a photo of a landscape",
    "a photo of an object",
    "a photo of an animal",
    "a photo of a sport",
    "a cartoon",
    "a scene from a film",
    "surveillance camera footage",
)
CLASS_PROMPTS = SLIDE_PROMPTS + SPEAKER_PROMPTS + _OTHER_PROMPTS
