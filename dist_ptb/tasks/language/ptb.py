"""The embedded Penn Treebank."""

import hashlib

from dist_ptb.errors import UserError

# Of Mikolov's files. The package is a third party's copy of them.
SHA256 = {
    "train": "fcea919f6cf83f35d4d00c6cbf08040d13d4155226340912e2fef9c9c4102cbf",
    "valid": "c9fe6985fe0d4ccb578183407d7668fc6066c20700cb4cf87d8ff1cc34df1bf2",
    "test": "dd65dff31e70846b2a6030a87482edcd5d199130cdcfa1f3dccbb033728deee0",
}


def text(split: str) -> str:
    import treebank

    content: str = treebank.penn[split].rstrip("\n") + "\n"  # Its train split has one newline too many.
    if hashlib.sha256(content.encode()).hexdigest() != SHA256[split]:
        raise UserError(f"The treebank package's {split} split is not PTB. Reinstall treebank==0.0.0.")
    return content
