# MOVED
from .access import TOKEN_PATH as TOKEN_PATH
from .access import answer_google_token as answer_google_token
