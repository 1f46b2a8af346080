"""Detection of queries that name nothing to search for, and so request an overview."""

import re

# The video itself: "the whole video", "this lecture", "it".
_VIDEO = (
    r"(?:(?:(?:the|this|that|my) )?(?:(?:whole|entire|full) )?(?:video(?: clip)?|clip|film|movie|footage|recording)"
    r"|(?:the|this) (?:lecture|episode)|this(?: talk| meeting| stream)?|it)"
)
# A reference to it after a noun: " of the video", " here".
_OF_VIDEO = rf"(?: (?:of|in|from|for) {_VIDEO}| here)"
# Any number of attributes of a summary: "short general ".
_ADJECTIVES = r"(?:(?:short|brief|quick|detailed|concise|general|overall|full|video|one sentence) )*"
# The video's content: "the main points", "the plot of this movie". "The plot" alone may be a chart, and "the caption"
# text on the screen, so such nouns need "of the video".
_CONTENT = (
    rf"(?:(?:the )?(?:(?:main|key) (?:points?|events|moments|ideas?|topics?)|gist|highlights){_OF_VIDEO}?"
    rf"|the (?:main |overall )?(?:plot|story|contents?|events|topic|summary) (?:of|in) (?!this$|it$){_VIDEO}"
    rf"|(?:the )?video(?: s)? contents?)"
)
# A question about the whole video: "what happens", "what is this video about".
_GENERAL_QUESTION = (
    rf"(?:what (?:happens|happened|(?:is )?(?:happening|going on)|(?:do |can )?you see|is shown){_OF_VIDEO}?"
    rf"|what is (?:depicted )?in {_VIDEO}|what (?:is {_VIDEO}|{_VIDEO} is)(?: (?:all )?about)?"
    rf"|what (?:does {_VIDEO} show|{_VIDEO} shows)|what (?:is|are) {_CONTENT})"
)
# What can follow "summarise" or "describe": "the video", "everything that happens".
_SUMMARY_OBJECT = rf"(?:{_VIDEO}|{_CONTENT}|{_GENERAL_QUESTION}|everything(?: that happens)?{_OF_VIDEO}?)"
# The verb of a request: "give me", "i want".
_REQUEST_VERB = r"(?:(?:give|write|provide|generate|create|make)(?: me| us)?|i (?:want|need|would like))"
_REQUEST_FORMS = (
    # "summarise the plot", "sum it up", "tl dr"
    rf"(?:summari[sz]e|recap|sum up)(?: {_SUMMARY_OBJECT}| the (?:plot|story|contents?|events))?"
    rf"|sum {_VIDEO} up|tl ?dr",
    # "describe the video", "tell me what happens"
    rf"describe|(?:describe|explain|outline|caption|list|tell (?:me|us)(?: about)?)"
    rf"(?: briefly| in detail)? {_SUMMARY_OBJECT}",
    # "give me a short summary", "an overview of this lecture"
    rf"(?:{_REQUEST_VERB} (?:the )?|show me )?(?:an? )?{_ADJECTIVES}(?:summary|overview|recap|synopsis){_OF_VIDEO}?",
    # "write a caption for this video"
    rf"{_REQUEST_VERB} (?:an? )?{_ADJECTIVES}(?:description|caption|outline){_OF_VIDEO}?",
    # "a description of the video"
    rf"(?:an? )?{_ADJECTIVES}(?:description|outline) of {_VIDEO}",
    # "show me the highlights", "what is going on"
    rf"(?:(?:{_REQUEST_VERB}|show(?: me)?) )?{_CONTENT}|{_GENERAL_QUESTION}",
)
# A modifier of a request: "please", "in one sentence".
_MANNER = (
    r"(?:please|briefly|for me|in (?:\w+ )?detail|in (?:short|brief)"
    r"|in (?:a )?(?:\w+ ){1,2}(?:sentences?|words|paragraph))"
)
# A complete request, in lowercase and without punctuation: "could you please summarise this video briefly".
_OVERVIEW_REQUEST = re.compile(
    rf"(?:(?:{_MANNER}|(?:can|could|would) you) )*(?:{'|'.join(_REQUEST_FORMS)})(?: {_MANNER})*"
)
# Words that do not distinguish one scene from another.
_GENERIC_WORDS = frozenset(
    """what who s is are was were do does did doing done can could you we i me us it this that there the a an of in
    on to please happen happens happened happening occur occurs going goes come comes came next shown show shows showing
    see seen visible appear appears displayed depicted screen scene scenes shot frame frames picture image clip part
    moment video footage everything anything thing event events describe summarise summarize summary recap tell give
    find get about take takes place exactly and go jump skip""".split()  # noqa: SIM905
)

# "what's" or "whats".
_CONTRACTED_WHAT_IS = re.compile(r"\bwhat['\u2019]?s\b")
# One punctuation mark: the ";" in "tl;dr".
_PUNCTUATION = re.compile(r"""[.,;:!?"'\u2019-]""")
# A word, or a non-ASCII symbol other than an apostrophe: "dog", "🐈".
_WORD_OR_SYMBOL = re.compile(r"\w+|[^\x00-\x7f\u2019]")


def is_overview_request(text: str) -> bool:
    """Return whether `text` is blank, or requests a summary of the whole video, like "summarise this video"."""
    if not text.strip():
        return True
    normalized_text = _CONTRACTED_WHAT_IS.sub("what is", text.lower())
    normalized_text = " ".join(_PUNCTUATION.sub(" ", normalized_text).split())
    return bool(_OVERVIEW_REQUEST.fullmatch(normalized_text))


def is_generic_request(text: str) -> bool:
    """Return whether `text` applies to any scene, like "what is shown", which remains of "what is shown at 2:15"."""
    return is_overview_request(text) or _GENERIC_WORDS.issuperset(_WORD_OR_SYMBOL.findall(text.lower()))
