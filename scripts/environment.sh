# Sourced by the scripts beside it. `prepare_environment FOLDER EXTRAS` leaves in $venv a virtual environment
# that holds this checkout at the pinned versions. It installs again only when the requirements have changed.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

find_python() {
    local candidate
    for candidate in ${PYTHON:-python3 python python3.13 python3.12 python3.11}; do
        if "$candidate" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
            echo "$candidate"
            return
        fi
    done
    echo "error: mapper needs Python 3.11 or later. Install it, or set PYTHON to its path." >&2
    return 2
}

prepare_environment() {
    venv=$root/$1
    local wanted python
    wanted=$(echo "$root $2" | cat - "$root/pyproject.toml" "$root/constraints.txt" | cksum)
    # Standard output stays the command's own, for --json.
    (
        # Commands started together set up once.
        if command -v flock >/dev/null; then flock 9; fi
        if [[ -x $venv/bin/python && $(cat "$venv/installed" 2>/dev/null) == "$wanted" ]]; then
            exit 0
        fi
        python=$(find_python)
        echo "Setting up $venv. This takes a minute or two, once."
        cd "$root"
        "$python" -m venv --clear "$venv"
        "$venv/bin/python" -m pip install --quiet --disable-pip-version-check -c constraints.txt -e ".$2"
        echo "$wanted" >"$venv/installed"
    ) >&2 9<"$root/constraints.txt"
}
