# shellcheck shell=bash
# What the launch scripts share.

repository=$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")/../..

# Prints the comment at the top of the calling script.
usage() { sed -n '2,/^[^#]/s/^# \{0,1\}//p' "$0"; }

refuse() {
    echo "${0##*/}: $1" >&2
    exit 2
}

# Usage: parse_options "NAME..." "SWITCH..." ARGUMENTS...
# Sets the variable NAME from --NAME=VALUE or --NAME VALUE, sets SWITCH to yes from --SWITCH, and
# leaves every other argument, untouched, in the array `flags`.
parse_options() {
    local _names=" $1 " _switches=" $2 " _option _value
    shift 2
    flags=()
    while (($#)); do
        _option=${1%%=*}
        _option=${_option#--}
        if [[ $1 == --help || $1 == -h ]]; then
            usage
            exit
        elif [[ $1 == --* && $_switches == *" ${1#--} "* && $_option ]]; then
            printf -v "$_option" yes
        elif [[ $1 == --* && $_names == *" $_option "* && $_option ]]; then
            if [[ $1 == *=* ]]; then _value=${1#*=}; else shift && _value=${1-}; fi
            [[ $_value && $_value != --* ]] || refuse "--$_option needs a value."
            printf -v "$_option" %s "$_value"
        elif [[ $1 != -- ]]; then
            flags+=("$1")
        fi
        (($# == 0)) || shift
    done
}

# Usage: expect WHAT VALUE PATTERN DESCRIPTION. An empty value is an option that was not given.
expect() { [[ -z $2 || $2 =~ ^($3)$ ]] || refuse "$1 must be $4, not $(printf %q "$2")."; }

has_module() { "$python" -c 'import importlib.util as u, sys; sys.exit(not u.find_spec(sys.argv[1]))' "$1"; }

find_python() {
    python=${PYTHON:-$repository/.venv/bin/python}
    [[ ${PYTHON-} || -x $python ]] || python=python3
    has_module tensorflow 2>/dev/null || refuse "$python has no TensorFlow: run 'uv sync' in the clone, or set PYTHON."
    # In full, since other hosts are given it too.
    python=$("$python" -c 'import sys; print(sys.executable)')
}

# Usage: train FLAGS...
train() {
    find_python
    exec "$python" -m dist_ptb.train "$@"
}

# Usage: train_on HOST:SLOTS,... WORKERS FLAGS... The words in `each_worker` go before each worker's command.
each_worker=()
train_on() {
    find_python
    has_module horovod || refuse "several processes need Horovod: run 'uv sync --extra horovod' in the clone."
    exec "$python" -m dist_ptb.horovodrun -np "$2" -H "$1" "${each_worker[@]}" "$python" -m dist_ptb.train "${@:3}"
}
