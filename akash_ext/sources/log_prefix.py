"""What kubectl, a container runtime, the journal, syslog or dmesg put before a log's own line."""

_CLOCK = r"\d\d:\d\d:\d\d"
_SECONDS = r"\d{1,12}\.\d{1,9}"
_ZONE = r"(?:Z|[+-]\d\d:?\d\d)"
_ISO = rf"\d{{4}}-\d\d-\d\d[T ]{_CLOCK}(?:[.,]\d{{1,9}})?{_ZONE}?"
# The times of syslog, and of the journal's `short` outputs.
_DATE = rf"{_ISO}|\S++[ ]++\d\d?[ ]{_CLOCK}(?:\.\d{{1,9}})?"
_UNPARSED_TIME = rf"(?:\w++[ ])?{_ISO}[ ](?:[A-Z]{{3,5}}|[+-]\d{{2,4}})|{_SECONDS}"
_ANY_TIME = rf"(?:{_DATE}|{_UNPARSED_TIME}|\[[ ]*+{_SECONDS}\])"
_HOST = r"[\w.-]++[ ]"

TIME_AND_HOST = rf"{_ANY_TIME}[ ](?:{_HOST})??"
"""What syslog and the journal put before a program's tag."""

_POD = r"\[pod/\S+\] |[\w.-]++ ++\| "
_RUNTIME_TIME = rf"(?P<stamp>\d{{4}}-\d\d-\d\dT[\d:.]++{_ZONE})[ \t](?:std(?:out|err) F )?"
_TAG = r"[\w./@-]++(?:\[\d++\]:|(?<=[a-z]):|(?<=\.service)) "

PREFIX = rf"(?:{_POD})?(?:{_RUNTIME_TIME}|{_ANY_TIME} )?(?:(?:{_HOST})??{_TAG})??".encode()
"""The prefix of any program's line. It can match nothing, so follow it with the line's start."""

KERNEL_PREFIX = rf"""
    (?P<indent>[ \t]*+)
    (?:<(?P<priority>\d{{1,4}})>)?
    (?:  # Talos, then dmesg --decode
        (?:\S+:\ +)?(?P<talos>[a-z0-9]+):\ +[a-z]+:\ \[(?P<talos_date>{_ISO})\]:[ ]
      | (?P<facility>[a-z0-9]+)\ *:(?:emerg|alert|crit|err|warn|notice|info|debug)\ *:[ ]
    )?
    (?P<tag>  # syslog and journalctl
        (?:
            (?:(?P<tag_date>{_DATE})|{_UNPARSED_TIME}|\[\ *(?P<tag_uptime>{_SECONDS})\])
            \ (?:\S*[^\s:]\ )?(?:kern\.[a-z]+\ )?
        )?
        kernel:[ ]
    )?
    (?:  # dmesg
        \[\ *(?P<uptime>{_SECONDS})(?:\ <\ *{_SECONDS}>)?\]\ ?
      | \[(?P<ctime>\S+\ \S+\ +\d\d?\ {_CLOCK}\ \d{{4}})\][ ]
      | (?P<relative>\[(?:\ *\+{_SECONDS}|[^\s\d]+\ ?\d\d?\ \d\d:\d\d)\]\ )
      | (?P<iso>\d{{4}}-\d\d-\d\dT{_CLOCK},\d{{1,9}}[+-]\d\d:?\d\d)[ ]
    )?
    (?:\[\ *[TC]\d+\]\ )?
"""
"""A verbose pattern. It accepts no tag but `kernel`, so that no other program can forge a line."""
