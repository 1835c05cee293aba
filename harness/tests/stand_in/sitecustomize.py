"""With this folder in PYTHONPATH, every Python finds the stand-in card."""

import card

card.install()
