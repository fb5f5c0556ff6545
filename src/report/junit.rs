//! JUnit XML: one test for each limit, or for each cell where there are no limits.

use crate::document::html::escaped;
use crate::record::{Candidate, Check, Outcome, PickVerdict, Record, Status, Verdict};
use crate::wording::printable;

/// Why a test did not pass. It is displayed as the name of its XML element.
#[derive(Clone, Copy, PartialEq, strum::Display)]
#[strum(serialize_all = "lowercase")]
enum Problem {
    Failure,
    Error,
    Skipped,
}

struct TestCase {
    class: String,
    name: String,
    /// `None` if it passed.
    problem: Option<Problem>,
    message: String,
}

impl TestCase {
    fn of_check(check: &Check, gate_outcome: Outcome) -> Self {
        let problem = match check.outcome {
            Outcome::Pass => None,
            // `--on-inconclusive` let the gate pass.
            Outcome::Inconclusive if gate_outcome == Outcome::Pass => Some(Problem::Skipped),
            _ => Some(Problem::Failure),
        };
        let side = if check.at_most { "most" } else { "least" };
        Self {
            class: check.candidate.clone(),
            name: format!("{} at {side} {}", check.figure, check.limit),
            problem,
            message: format!("{}: {}", check.outcome.name(), super::gate::sentence(check)),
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
        let problem = match pick.outcome {
            Outcome::Pass => None,
            Outcome::Inconclusive | Outcome::Fail => Some(Problem::Failure),
        };
        Self {
            class: "pick".into(),
            name: "a variant qualifies".into(),
            problem,
            message: pick.reason.clone(),
        }
    }

    fn to_xml(&self) -> String {
        let message = xml_text(&self.message);
        let inner = match self.problem {
            // GitLab shows the body, and other readers the attribute.
            Some(element) => format!("<{element} message=\"{message}\">{message}</{element}>"),
            None => format!("<system-out>{message}</system-out>"),
        };
        let class = xml_text(&self.class);
        let name = xml_text(&self.name);
        format!("    <testcase classname=\"{class}\" name=\"{name}\">{inner}</testcase>\n")
    }
}

/// Text that is safe in an element and in an attribute.
fn xml_text(text: &str) -> String {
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
    if let Some(floor) = &record.floor
        && floor.status == Status::Failed
    {
        cases.push(TestCase::of_cell(floor));
    }
    if let Some(Verdict::Pick(pick)) = &record.verdict {
        cases.push(TestCase::of_pick(pick));
    }
    cases
}

fn opening_of_suite(record: &Record, cases: &[TestCase]) -> String {
    let count = |problem| {
        let with_problem = cases.iter().filter(|case| case.problem == Some(problem));
        with_problem.count()
    };
    let model = xml_text(&record.provenance.model_under_test().name);
    let tests = cases.len();
    let failures = count(Problem::Failure);
    let errors = count(Problem::Error);
    let skipped = count(Problem::Skipped);
    format!(
        "  <testsuite name=\"refract {model}\" tests=\"{tests}\" failures=\"{failures}\" \
         errors=\"{errors}\" skipped=\"{skipped}\">\n"
    )
}

/// The record as a JUnit file of one test suite.
pub fn render(record: &Record) -> String {
    let cases = test_cases(record);
    let mut xml = String::from("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites>\n");
    xml += &opening_of_suite(record, &cases);
    for case in &cases {
        xml += &case.to_xml();
    }
    xml + "  </testsuite>\n</testsuites>\n"
}
