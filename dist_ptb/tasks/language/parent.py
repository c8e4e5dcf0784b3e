"""What a run takes from the one that --init_from names."""

from dist_ptb.errors import UserError
from dist_ptb.nn.cell import Cell
from dist_ptb.settings.code import is_reference
from dist_ptb.settings.declaration import differences
from dist_ptb.store.checkpoints import Arrays
from dist_ptb.store.run import Run
from dist_ptb.tasks.language.model import read_tokenizer
from dist_ptb.tasks.language.network import Network
from dist_ptb.tasks.language.settings import NETWORK, LanguageSettings
from dist_ptb.text.tokenizers import Tokenizer


def inherit(settings: LanguageSettings, parent: Run, has_data: bool) -> tuple[Tokenizer, Arrays]:
    """Gives `settings` the parent's network, and its data if there is no other. Returns its tokenizer and weights."""
    record = parent.record
    if record["task"] != "language":
        raise UserError(f"--init_from needs a language run, and {parent.path} is a {record['task']} run.")
    asked = {name: getattr(settings, name) for name in NETWORK if name in settings.given}
    asked = {name: value for name, value in asked.items() if value != settings.declared[name].automatic}
    if changed := differences(asked, record, "now", f"in {parent.path}"):
        raise UserError(f"--init_from keeps the network and its vocabulary, but {changed}.")
    if is_reference(record.get("cell")) and not isinstance(settings.cell, Cell):
        raise UserError(f"{parent.path} has its user's own cell, {record['cell']}. Pass it as --cell=MODULE:NAME.")
    inherited = [*NETWORK]
    if not has_data and "data_path" not in settings.given:
        if record.get("python_data"):
            raise UserError(f"{parent.path} was trained on data given from Python. Give --data_path.")
        inherited += "data_path", "encoding", "text_field", "legacy_text"  # So that the same text is held out
    settings.default_to(**{name: record[name] for name in inherited if name in record})
    settings.tokens = record["tokens"]
    best = parent.checkpoints.best()
    return read_tokenizer(parent, Network(settings), best), best.weights
