"""A column's name can suggest its role. The audit looks at values first, and at names for what they leave open."""

import re
import unicodedata

from survcli.time_units import TimeUnit

_PATIENT = (
    "patient|patienten|patiente|paciente|paziente|pacjent|pasient|pat|pt|subject|subj|usubj|sujet|participant|person"
    "|proband|case|record|individual|donor|submitter|пациент|пациента|患者"
)
_NUMBER = "id|identifier|no|nr|num|number|nummer|numero|barcode|code|uuid|номер|编号"
PATIENT_ID = re.compile(
    rf"({_PATIENT})({_NUMBER})?|({_NUMBER})(de|del|do)?({_PATIENT})|id|[ps]id|eid|iid|mrn|nhc|ipp|lopnr|seqn|ид"
)
ROW_ID = re.compile(
    r"(sample|study|row|obs|serial|accession|hospital)(id|no|nr|num|number)|no|nr|nummer|номер|index|unnamed\d+"
)
MATCHED_SET = re.compile(r"\bcase|match|\bset|pair|strat")
ID_WORDS = {"id", "ids", "identifier", "uuid", "barcode", "mrn"}

DEATH = re.compile(
    r"death|dead|died|deceased|vital|mortal|\bos\b|overall surv|\bdss\b|\bdod\b"
    r"|\btod|sterbe|verstorben|gestorben|deces|muert|fallec"
    r"|obito|exitus|decess|overl[ie]|смерт|умер|死亡"
)
ENDPOINTS = re.compile(
    r"os|pfs|dfs|rfs|efs|dss|css|bcss|dmfs|mfs|idfs|lrfs|ttp|ttr|ttf|pfi|dfi|survival|surv|death|dead|died|deceased"
    r"|vital|mortality|recur|recurred|recurrence|relapsed?|progress(ed|ion)|rezidiv|tod|verstorben|recidiv[aeo]"
    r"|rechute|deces|muerte|recaida|progresion|exitus|obito|рецидив|смерть|прогрессирование"
)
# TCGA records these at the last contact.
AT_LAST_CONTACT = re.compile(r"(tumou?r|cancer) status|new tumou?r event|last (contact|follow|known)")
# These go with an endpoint's name and say nothing by themselves.
OUTCOME_TERMS = re.compile(
    r"time|days?|weeks?|months?|mos?|years?|yrs?|status|stat|event|ind|indicator|flag|cens(or(ed|ship)?)?|cnsr|to|of"
    r"|free|overall|disease|specific|cause|distant|local|t|e|zeit|tage|monate|temps|jours|mois|tiempo|dias|meses"
)
DATE = re.compile(r"date|datum|fecha|\bdata\b|\bdt\b|дата")
TIME_UNITS: dict[TimeUnit, str] = {
    "hours": r"[a-z]*hours|hour|hrs|stunden|heures|horas",
    "days": r"[a-z]*days|day|tage|jours|dias|giorni",
    "weeks": r"[a-z]*weeks|week|wks|wochen|semaines|semanas",
    "months": r"[a-z]*months|month|mos|mths|monate|mois|meses|mesi",
    "years": r"[a-z]*years|year|yrs?|jahre|annees|anos|anni",
}
COUNT = re.compile(
    r"\d+|one|two|three|four|five|six|seven|eight|nine|ten|twelve|[a-z]+teen|twenty|thirty|sixty|ninety|hundred"
    r"|half|quarter|first|last"
)


def fold(text: str) -> str:
    """Return the form in which names and labels are compared: without regard to case, spacing or Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def words_of(name: str) -> list[str]:
    """Return ['patient', 'id'] for patient_id, Patient ID and patientId. Accents on Latin letters are removed."""
    spaced = fold(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))
    if not spaced.isascii():
        spaced = re.sub(r"(?<=[a-z])[\u0300-\u036f]", "", unicodedata.normalize("NFD", spaced))
    return re.findall(r"[^\W_]+", unicodedata.normalize("NFC", spaced))


def mentions(pattern: re.Pattern[str], name: str) -> bool:
    """Return whether the pattern occurs among the words of a name."""
    return bool(pattern.search(" ".join(words_of(name))))


def time_unit_named(name: str) -> TimeUnit | None:
    """Return the unit that a name states, as OS_MONTHS and days_to_death do.

    A unit that is counted, as in os_5_years or day_100_time, belongs to a horizon and says nothing of the column's.
    """
    words = ["", *words_of(name), ""]
    found = {
        unit
        for before, word, after in zip(words, words[1:], words[2:], strict=False)
        for unit, spellings in TIME_UNITS.items()
        if re.fullmatch(spellings, word) and not (COUNT.fullmatch(before) or COUNT.fullmatch(after))
    }
    return found.pop() if len(found) == 1 else None


def named_like_patient(name: str) -> bool:
    """Return whether a name says "the patient's id", with or without a prefix, as in cases.case_id or f.eid."""
    words, last_part = words_of(name), words_of(name.rpartition(".")[2])
    if len(words) > 1 and last_part == ["id"]:  # as in diagnoses.id
        last_part = words
    spellings = [words, last_part, words[-2:]]
    return any(PATIENT_ID.fullmatch("".join(spelling)) for spelling in spellings)


def named_like_id(name: str) -> bool:
    """Return whether a name says that the column identifies something: a patient, a sample, a row or a family."""
    words = words_of(name)
    return bool(ID_WORDS.intersection(words) or ROW_ID.fullmatch("".join(words)) or named_like_patient(name))


def own_words(name: str) -> list[str]:
    """Return the words of a name, without those that any time or status may have."""
    return [word for word in words_of(name) if not OUTCOME_TERMS.fullmatch(word)]


def endpoint_stem(name: str) -> str:
    """Return what an endpoint's time and status have in common: "pfs" for PFS_DAYS, and "p" for ptime and pstat."""
    return re.sub(r"(time|stat|status|event|cens|days|months)$", "", "".join(own_words(name)))


def named_like_endpoint(name: str) -> bool:
    """Return whether a name is that of an endpoint and nothing more: PFS_STATUS is, and prior_relapse is not."""
    words = own_words(name.rpartition(".")[2]) or own_words(name)
    if mentions(AT_LAST_CONTACT, name):
        return True
    return bool(words) and (all(map(ENDPOINTS.fullmatch, words)) or bool(ENDPOINTS.fullmatch(endpoint_stem(name))))
