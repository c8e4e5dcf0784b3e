"""A language model in formats that other programs read."""

import tempfile
from pathlib import Path
from typing import Any

import safetensors.numpy
import tensorflow as tf

from dist_ptb.errors import UserError
from dist_ptb.nn.compiled import dense, graph
from dist_ptb.system.files import mode_within
from dist_ptb.tasks.language.scorer import Scorer
from dist_ptb.text.tokenizers import Tokenizer
from dist_ptb.text.vocabulary import Vocabulary


def export(scorer: Scorer, tokenizer: Tokenizer, folder: Path, source: Path) -> None:
    """Its files are no more readable than `source`, a file of the run."""
    vocabulary = tokenizer.vocabulary
    arrays = {name: weight.numpy() for name, weight in scorer.weights.items()}
    try:
        if folder.exists() and any(folder.iterdir()):
            raise UserError(f"{folder} is not empty. Give a new folder.")
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder) as name:  # A failure leaves the folder empty.
            aside = Path(name)
            module = _Exported(scorer, vocabulary)
            signatures = {"serving_default": module.predict, "start": module.start}
            tf.saved_model.save(module, str(aside / "saved_model"), signatures)
            (aside / "weights.safetensors").write_bytes(safetensors.numpy.save(arrays))
            for file_name, content in tokenizer.files().items():
                (aside / file_name).write_bytes(content)
            with (aside / "embeddings.txt").open("w", encoding="utf-8") as file:
                words, width = arrays["embedding"].shape
                file.write(f"{words} {width}\n")
                line = "%s" + " %.7g" * width + "\n"
                for word, vector in zip(vocabulary.words, arrays["embedding"], strict=True):
                    file.write(line % (word, *vector.tolist()))
            mode = mode_within([source], folder)
            for path in aside.rglob("*") if mode != 0o666 else ():
                if path.is_file():
                    path.chmod(path.stat().st_mode & mode)
            for path in aside.iterdir():
                path.rename(folder / path.name)
    except (OSError, tf.errors.OpError) as error:
        raise UserError(f"Cannot write to {folder}: {getattr(error, 'strerror', None) or error}.") from None


class _Exported(tf.Module):
    """Plain TensorFlow ops only, so that any runtime can load it. State is [rows, parts, hidden]."""

    def __init__(self, scorer: Scorer, vocabulary: Vocabulary) -> None:
        super().__init__()
        network = scorer.network
        self.weights = {name: tf.Variable(weight) for name, weight in scorer.weights.items()}
        numbering = tf.lookup.KeyValueTensorInitializer(vocabulary.words, tf.range(len(vocabulary)))
        self.ids = tf.lookup.StaticHashTable(numbering, vocabulary.unknown)
        start = tf.stack(scorer.start, 1).numpy()

        def predict(words: tf.Tensor, state: tf.Tensor) -> dict[str, Any]:
            """From words [rows, time] to log_probs [rows, time, vocabulary] of the word after each."""
            weights = {name: variable.value() for name, variable in self.weights.items()}
            width = weights[network.output_table].shape[1]
            first = tf.zeros([tf.shape(words)[0], width]), tuple(tf.unstack(state, axis=1))
            ids = tf.transpose(self.ids.lookup(words))
            features, states = tf.scan(lambda last, row: network.advance(weights, row, last[1]), ids, first)
            logits = dense(tf.transpose(features, [1, 0, 2]), tf.transpose(weights[network.output_table]))
            return {
                "log_probs": tf.nn.log_softmax(logits + weights["softmax_bias"]),
                "state": tf.stack([part[-1] for part in states], 1),
            }

        words_spec = tf.TensorSpec([None, None], tf.string, "words")
        state_spec = tf.TensorSpec([None, *start.shape[1:]], name="state")
        self.predict = graph(predict, input_signature=[words_spec, state_spec])
        rows_spec = tf.TensorSpec([], tf.int32, "rows")
        self.start = graph(lambda rows: {"state": tf.repeat(start, rows, 0)}, input_signature=[rows_spec])
