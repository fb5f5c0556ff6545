//! JUnit XML: one test for each limit, or for each cell where there are no limits.

use super::document::{THREE_DIGITS, interval};
use super::html::escaped;
use crate::record::{Outcome, Record, Status, Verdict};
use crate::wording::printable;

pub fn render(record: &Record) -> String {
    // The class, the name, the element that marks a problem, and the message.
    let mut cases: Vec<(&str, String, Option<&str>, String)> = Vec::new();
    if let Some(Verdict::Gate(gate)) = &record.verdict {
        for check in &gate.checks {
            let problem = match check.outcome {
                Outcome::Pass => None,
                Outcome::Inconclusive if gate.outcome == Outcome::Pass => Some("skipped"),
                _ => Some("failure"),
            };
            let facts = [
                Some(check.outcome.name().into()),
                check.value.map(THREE_DIGITS),
                check.interval.map(|ends| interval(ends, THREE_DIGITS)),
                check.note.clone(),
            ];
            let name = format!(
                "{} at {} {}",
                check.figure,
                if check.at_most { "most" } else { "least" },
                check.limit
            );
            cases.push((
                &check.candidate,
                name,
                problem,
                facts.into_iter().flatten().collect::<Vec<_>>().join("; "),
            ));
        }
    } else {
        for cell in &record.candidates {
            let problem = [(Status::Failed, "error"), (Status::Unsupported, "skipped")]
                .into_iter()
                .find(|(status, _)| *status == cell.status)
                .map(|(_, element)| element);
            cases.push((&cell.name, "runs".into(), problem, cell.reason.clone().unwrap_or_default()));
        }
    }
    if let Some(floor) = record.floor.as_ref().filter(|floor| floor.status == Status::Failed) {
        cases.push((&floor.name, "runs".into(), Some("error"), floor.reason.clone().unwrap_or_default()));
    }
    if let Some(Verdict::Pick(pick)) = &record.verdict {
        cases.push((
            "pick",
            "a variant qualifies".into(),
            (pick.outcome != Outcome::Pass).then_some("failure"),
            pick.reason.clone(),
        ));
    }
    let (text, number) = (
        |text: &str| escaped(&printable(text)),
        |element| cases.iter().filter(|case| case.2 == Some(element)).count(),
    );
    let lines = cases.iter().map(|(class, name, problem, message)| {
        let inner = problem.map_or(format!("<system-out>{}</system-out>", text(message)), |element| {
            // GitLab shows the body, and other readers the attribute.
            format!("<{element} message=\"{0}\">{0}</{element}>", text(message))
        });
        format!("    <testcase classname=\"{}\" name=\"{}\">{inner}</testcase>\n", text(class), text(name))
    });
    format!(
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites>\n  <testsuite name=\"refract {}\" tests=\"{}\" failures=\"{}\" errors=\"{}\" skipped=\"{}\">\n{}  </testsuite>\n</testsuites>\n",
        text(&record.provenance.subject().name),
        cases.len(),
        number("failure"),
        number("error"),
        number("skipped"),
        lines.collect::<String>()
    )
}
