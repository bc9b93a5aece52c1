"""What kubectl, a container runtime, the journal or syslog put before a program's own line."""

_ISO_TIME = rb"\d{4}-\d\d-\d\dT[\d:.]++(?:Z|[+-]\d\d:?\d\d)"
_OTHER_TIME = (
    rb"(?:[^\s\d]{3,6}+ ++\d\d? [\d:.]++|(?:\w{3} )?\d{4}-\d\d-\d\d [\d:.,]++(?: [A-Z]{3,4})??"
    rb"|\[ *+\d++\.\d++\]|\d++\.\d{6})"
)
_POD = rb"\[pod/\S+\] |[\w.-]++ ++\| "
_HOST_AND_TAG = rb"(?:[\w.-]++ )??[\w./@-]++(?:\[\d++\]:|(?<=[a-z]):|(?<=\.service)) "

PREFIX = rb"(?:%b)?(?:(?P<stamp>%b)[ \t](?:std(?:out|err) F )?|%b )?(?:%b)??" % (
    _POD,
    _ISO_TIME,
    _OTHER_TIME,
    _HOST_AND_TAG,
)
"""Every part is optional, so follow it with a pattern for the start of the program's line."""
