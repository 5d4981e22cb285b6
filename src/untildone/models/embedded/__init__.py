"""The embedded model: llama.cpp in a child process."""

from untildone.models.embedded.model import connect as connect
from untildone.models.embedded.model import exact_request as exact_request
from untildone.models.embedded.model import server_for as server_for
