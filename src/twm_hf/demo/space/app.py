"""The demo as a Hugging Face Space."""

import os

from transformers import pipeline

from twm_hf.demo import launch

if __name__ == "__main__":
    # Spaces set this variable. Anywhere else, the demo stays on loopback.
    launch(pipeline("twm-question-answering"), server_name=os.environ.get("GRADIO_SERVER_NAME", "127.0.0.1"))
