//! JUnit XML: one test for each limit, or for each cell where there are no limits.

use crate::document::html::escaped;
use crate::document::{THREE_DIGITS, interval};
use crate::record::{Candidate, Check, Outcome, PickVerdict, Record, Status, Verdict};
use crate::wording::printable;

/// Why a test did not pass.
#[derive(Clone, Copy, PartialEq)]
enum Problem {
    Failure,
    Error,
    Skipped,
}

impl Problem {
    fn element(self) -> &'static str {
        match self {
            Self::Failure => "failure",
            Self::Error => "error",
            Self::Skipped => "skipped",
        }
    }
}

struct TestCase {
    class: String,
    name: String,
    problem: Option<Problem>,
    message: String,
}

impl TestCase {
    fn of_check(check: &Check, gate_outcome: Outcome) -> Self {
        let problem = match check.outcome {
            Outcome::Pass => None,
            Outcome::Inconclusive if gate_outcome == Outcome::Pass => Some(Problem::Skipped),
            _ => Some(Problem::Failure),
        };
        let side = if check.at_most { "most" } else { "least" };
        Self {
            class: check.candidate.clone(),
            name: format!("{} at {side} {}", check.figure, check.limit),
            problem,
            message: findings(check),
        }
    }

    fn of_cell(cell: &Candidate) -> Self {
        let problem = match cell.status {
            Status::Failed => Some(Problem::Error),
            Status::Unsupported => Some(Problem::Skipped),
            _ => None,
        };
        Self {
            class: cell.name.clone(),
            name: "runs".into(),
            problem,
            message: cell.reason.clone().unwrap_or_default(),
        }
    }

    fn of_pick(pick: &PickVerdict) -> Self {
        Self {
            class: "pick".into(),
            name: "a variant qualifies".into(),
            problem: (pick.outcome != Outcome::Pass).then_some(Problem::Failure),
            message: pick.reason.clone(),
        }
    }

    fn to_xml(&self) -> String {
        let message = as_text(&self.message);
        let inner = match self.problem.map(Problem::element) {
            // GitLab shows the body, and other readers the attribute.
            Some(element) => format!("<{element} message=\"{message}\">{message}</{element}>"),
            None => format!("<system-out>{message}</system-out>"),
        };
        let class = as_text(&self.class);
        let name = as_text(&self.name);
        format!("    <testcase classname=\"{class}\" name=\"{name}\">{inner}</testcase>\n")
    }
}

fn findings(check: &Check) -> String {
    let mut text = check.outcome.name().to_string();
    if let Some(value) = check.value {
        text += &format!(": {} is {}", check.figure, THREE_DIGITS(value));
    }
    if let Some(ends) = check.interval {
        text += &format!(" ({})", interval(ends, THREE_DIGITS));
    }
    if let Some(note) = &check.note {
        text += &format!("; {note}");
    }
    text
}

fn as_text(text: &str) -> String {
    escaped(&printable(text))
}

fn test_cases(record: &Record) -> Vec<TestCase> {
    let mut cases: Vec<TestCase> = match &record.verdict {
        Some(Verdict::Gate(gate)) => gate
            .checks
            .iter()
            .map(|check| TestCase::of_check(check, gate.outcome))
            .collect(),
        _ => record.candidates.iter().map(TestCase::of_cell).collect(),
    };
    if let Some(floor) = record
        .floor
        .as_ref()
        .filter(|floor| floor.status == Status::Failed)
    {
        cases.push(TestCase::of_cell(floor));
    }
    if let Some(Verdict::Pick(pick)) = &record.verdict {
        cases.push(TestCase::of_pick(pick));
    }
    cases
}

pub fn render(record: &Record) -> String {
    let cases = test_cases(record);
    let count = |problem| {
        cases
            .iter()
            .filter(|case| case.problem == Some(problem))
            .count()
    };
    let mut xml = String::from("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites>\n");
    xml += &format!(
        "  <testsuite name=\"refract {}\" tests=\"{}\" failures=\"{}\" errors=\"{}\" skipped=\"{}\">\n",
        as_text(&record.provenance.model_under_test().name),
        cases.len(),
        count(Problem::Failure),
        count(Problem::Error),
        count(Problem::Skipped),
    );
    xml.extend(cases.iter().map(TestCase::to_xml));
    xml + "  </testsuite>\n</testsuites>\n"
}
