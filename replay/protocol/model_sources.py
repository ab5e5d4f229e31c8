from .model_facts import DOCS as DOCS
