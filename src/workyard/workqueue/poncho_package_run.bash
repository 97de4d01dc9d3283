#!/usr/bin/env bash
# Made by `workyard dropin`.
# Run a command in an environment that conda-pack packed. It needs only bash, tar and flock.

usage='usage: poncho_package_run -e FILE [options] [--] COMMAND...
  -e, --environment PATH      the environment: a tar file, or a directory
  -u, --unpack-to DIR         unpack it here, once, and keep it (default: a temporary directory)
  -w, --wait-for-lock SECS    how long to wait while another unpacks it (default: 300)
  -d, --debug                 report each step on stderr'

note() { [ -z "$verbose" ] || echo "poncho_package_run: $*" >&2; }
fail() { echo "poncho_package_run: $*" >&2; exit 1; }

archive='' prefix='' wait_s=300 verbose='' temporary=''
while [[ $1 == -* ]]; do
    [[ $1 != --*=* ]] || set -- "${1%%=*}" "${1#*=}" "${@:2}"
    case $1 in
        -e | --environment) archive=$2; shift ;;
        -u | --unpack-to) prefix=$2; shift ;;
        -w | --wait-for-lock) wait_s=$2; shift ;;
        -d | --debug) verbose=1 ;;
        -h | --help) echo "$usage"; exit ;;
        --help-env-creation) echo 'Make one with poncho_package_create, or with conda-pack.'; exit ;;
        --) shift; break ;;
        *) fail "there is no option $1"$'\n'"$usage" ;;
    esac
    shift
done
[ -n "$archive" ] || fail "name the environment with -e"$'\n'"$usage"
[ -e "$archive" ] || fail "there is no environment $archive"

if [ -d "$archive" ]; then
    prefix=$archive
elif [ -z "$prefix" ]; then
    prefix=$(mktemp -d -t poncho.XXXXXX) || exit
    trap 'chmod -R u+w "$prefix"; rm -rf "$prefix"' EXIT
    temporary=1
fi
mkdir -p -- "$prefix" && prefix=$(CDPATH='' cd -- "$prefix" && pwd) || exit

# The mark is made last, so an unpacking that was cut short is done again. Stock's has the same name.
mark=$prefix/.poncho_package_run_expanded
if [ ! -d "$archive" ] && [ ! -e "$mark" ]; then
    (
        flock -w "$wait_s" 9 || fail "another process has been unpacking into $prefix for $wait_s s"
        [ ! -e "$mark" ] || exit 0
        note "unpacking $archive into $prefix"
        tar -xof "$(realpath -- "$archive")" -C "$prefix" || fail "cannot unpack $archive"
        if [ -e "$prefix/bin/conda-unpack" ]; then
            PATH=$prefix/bin:$PATH conda-unpack >&2 || fail "cannot rewrite the paths inside $archive"
        fi
        : >"$mark"
    ) 9>>"$prefix/.poncho_package_run_lock" || exit
fi

note "running in $prefix: $*"
run() {
    local words=("$@")
    set --
    export PATH=$prefix/bin:$PATH
    if [ -e "$prefix/bin/activate" ]; then
        . "$prefix/bin/activate" || fail "cannot activate $prefix"
    fi
    exec -- "${words[@]}"
}
[ -n "$temporary" ] || run "$@"
(run "$@")
