"""GNU parallel's options that `workyard run` lacks, each refused by name with the nearest way to do it."""

import argparse

from workyard.model.errors import BadInput

_NEAREST = {
    "--argfile": "give -a",
    "--dr": "give --dry-run",
    "--keeporder": "give -k",
    "--linebuffered": "give --line-buffer",
    "--maxprocs": "give -j",
    "--maxreplaceargs": "give -N",
    "--linkinputsource --xapplyinputsource": "give --link, or write :::+",
    "-B -F -H -T -U -W -Y -g": "leave it out, or give the long option that it stood for",
    "--resume-failed --resumefailed": "give --resume, which also runs again what failed",
    "--bar --eta --progress --milestone --ms": "leave it out: progress is shown unless you give -q",
    "--will-cite --willcite --bibtex --citation --nn --nonotice --no-notice --gnu --tollef --plain --group "
    "--silent --no-keep-order --nokeeporder --nok --no-k -r --no-run-if-empty --norunifempty --fast --unsafe "
    "--compress --compress-program --compressprogram --use-compress-program --usecompressprogram "
    "--decompress-program --decompressprogram --use-decompress-program --usedecompressprogram --total-jobs "
    "--totaljobs --total --cleanup --session --ctrlc --ctrl-c --noctrlc "
    "--no-ctrlc --no-ctrl-c": "leave it out",
    "--quote": "leave it out: each word after the first is one argument, and values stay text",
    "--shell-quote --shellquote --shell_quote": "write printf %q {} as the command",
    "-u --ungroup --latest-line --latestline --ll --tmux --tmuxpane --tmux-pane": "give --line-buffer",
    "--tagstring --tag-string --ctag --ctagstring --ctag-string --color --colour --color-failed --cf "
    "--colour-failed --colorfailed --colourfailed --color-fail --colour-fail --colorfail "
    "--colourfail": "give --tag",
    "-v -t --verbose -p --interactive": "see the commands first with --dry-run, or afterwards with --joblog",
    "-D --debug": "ask workyard explain or workyard doctor",
    "-V --version --minversion --min-version": "run workyard --version",
    "--shell-completion --shellcompletion": "run workyard completion",
    "--files --files0 --output-as-files --outputasfiles --output-as-files0 "
    "--outputasfiles0": "give --results DIR",
    "-m --xargs": "give -X",
    "-L -l --max-lines --maxlines -s --max-chars --maxchars -x --exit --show-limits --showlimits "
    "--max-line-length-allowed --maxlinelengthallowed": "limit each command's values with -n N",
    "-I -i --replace --extensionreplace --er --basenamereplace --bnr --dirnamereplace --dnr "
    "--basenameextensionreplace --bner --seqreplace --slotreplace "
    "--parens": "use the usual placeholders, and write {{}} for the braces themselves",
    "--plus --rpl --match": 'start the command with v={}; and use the forms of bash, such as "${v%.*.*}"',
    "--process-slot-var --processslotvar": "give --env NAME={%}",
    "--arg-sep --argsep --arg-file-sep --argfilesep": "put the values in a file, and give -f FILE",
    "-d --delimiter": r"turn the delimiter into NUL with tr, as in tr , '\0', and give -0",
    "-E -e --eof --filter --trim": "edit the input first, as with sed or grep",
    "--skip-first-line --skipfirstline": "give --header :",
    "--csv": "give --table FILE",
    "--pipe-part --pipepart": "give --pipe -f FILE",
    "--cat --fifo": "give --pipe, and write /dev/stdin for the file's name",
    "--recstart --recend --regexp --regex --remove-rec-sep --removerecsep --rrs": (
        "give --pipe -N LINES for records of a fixed length, or end each record in NUL and give --pipe -0"
    ),
    "--round-robin --roundrobin --round --block-timeout --blocktimeout --bt": "give --block or -N",
    "--group-by --groupby --shard --bin": "split the input into files first, and give their names as values",
    "--tee": "save the input in a file, and read it in the command with <",
    "-S --sshlogin --sshloginfile --slf --ssh --ssh-delay --sshdelay -M --controlmaster --filter-hosts "
    "--filterhosts --filter-host": "give --on ssh --hosts A,B",
    "--hostgroups --hostgroup --hgrp --hostgrp": "give --feature NAME, here and to the workers",
    "--onall --nonall": "make the hosts the values, as in: workyard run 'ssh {} uptime' ::: A B",
    "--transfer --transferfile --transfer-file --transfer-files --transferfiles --tf --basefile --bf "
    "--return --trc --rsync-opts --rsyncopts": "declare the files with --input and --output",
    "--template --tmpl": "make the file in the command, as with sed or envsubst",
    "--record-env --recordenv": "leave it out: tasks get your environment",
    "--memfree --memsuspend --noswap": "say what each task needs with --memory",
    "--load --limit": "limit the tasks with -j, --cores or --memory",
    "--nice": "start the command with nice",
    "--term-seq --termseq": "--grace TIME sets the time between SIGTERM and SIGKILL",
    "--tmpdir --tempdir": "set TMPDIR",
    "--tty -o --open-tty": "use a loop in the shell: tasks have no terminal",
    "--number-of-cpus --numberofcpus --number-of-cores --numberofcores --number-of-sockets --numberofsockets "
    "--number-of-threads --numberofthreads --use-sockets-instead-of-threads --usesocketsinsteadofthreads "
    "--use-cores-instead-of-threads --usecoresinsteadofthreads --use-cpus-instead-of-cores "
    "--usecpusinsteadofcores": "ask nproc or lscpu, and give -j N",
    "--semaphore --semaphore-name --semaphorename --id --semaphore-timeout --semaphoretimeout --st --bg --fg "
    "--wait --sql --sql-master --sqlmaster --sql-worker --sqlworker --sql-and-worker "
    "--sqlandworker": "start workyard serve NAME, and submit with --to NAME --detach",
    "-J --profile --shebang --hashbang --shebang-wrap --shebangwrap --embed --combineexec --combine-exec "
    "--combineexecutable --combine-executable --_parset": "put the workyard command in a shell script",
}


class Refuse(argparse.Action):
    def __call__(self, _: object, __: object, values: object, option_string: str | None = None) -> None:
        way = next(way for options, way in _NEAREST.items() if option_string in options.split())
        raise BadInput(f"{option_string} is an option of GNU parallel's that Workyard does not have", way)


def configure(parser: argparse.ArgumentParser) -> None:
    """Abbreviations are off, or `--shell` and `--file` would each be two options' names."""
    parser.allow_abbrev = False
    options = " ".join(_NEAREST).split()
    parser.add_argument(*options, action=Refuse, nargs="?", dest=argparse.SUPPRESS, help=argparse.SUPPRESS)
