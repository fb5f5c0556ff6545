//! The page, as a reader uses it.

mod driver;

use crate::sandbox::*;
use driver::{Browser, Screen};

const GRID: &str = "--ctk f16,q8_0,q5_1,q4_0 --ctv f16,q8_0,q4_0";
const NAMES: &str = "tr[data-about] td:first-child";
const VARIANT: &str = "K=q5_1 V=q4_0";

fn page_of(sandbox: &Sandbox, command: &str, screen: Screen) -> Browser {
    sandbox.succeeds(&format!("{command} --html-out page.html"));
    Browser::open(&sandbox.path("page.html"), screen)
}

fn sweep(sandbox: &Sandbox, screen: Screen) -> Browser {
    page_of(
        sandbox,
        &format!("sweep {SHORT} --chunks 4 --no-speed {GRID}"),
        screen,
    )
}

#[test]
#[ignore = "needs Chromium; run make test"]
fn a_heading_sorts_its_table_by_number_and_each_row_keeps_its_words() {
    let sandbox = Sandbox::new();
    let page = sweep(&sandbox, Screen::Wide);
    let closest_first = page.texts(NAMES);
    let mut rows = page.texts("tr[data-about]");

    page.click("th", "KV");
    assert_eq!(page.texts(NAMES)[0], "K=q4_0 V=q4_0");
    page.click("th", "KV");
    assert_eq!(page.texts(NAMES)[0], "K=f16 V=f16");
    let mut sorted = page.texts("tr[data-about]");
    sorted.sort();
    rows.sort();
    assert_eq!(sorted, rows);

    page.click("th", "Mean");
    assert_eq!(page.texts(NAMES), closest_first);
}

fn assert_leads_to_row_and_details(page: &Browser) {
    wait_until(|| page.texts("tr.marked td:first-child") == [VARIANT]);
    assert_says(&page.texts(".readout")[0], VARIANT);
    page.click(".readout button", "Its row");
    let is_in_view = |selector: &str| {
        page.value(&format!("(({{ top }}) => top >= -1 && top < innerHeight)(all({selector:?})[0].getBoundingClientRect())"))
    };
    assert_eq!(is_in_view("tr.marked"), true);

    page.click("tr.marked td", VARIANT);
    assert_eq!(page.texts("details[open] > summary"), [VARIANT]);
    assert_eq!(is_in_view("details[open]"), true);
    page.click("summary", "The worst tokens");
    assert_says(page.texts("details details th").concat(), "Its chance in");
}

#[test]
#[ignore = "needs Chromium; run make test"]
fn a_point_leads_to_its_row_and_every_row_to_its_details() {
    let sandbox = Sandbox::new();
    let page = sweep(&sandbox, Screen::Wide);
    page.point_at("circle[data-about]", VARIANT);
    assert_leads_to_row_and_details(&page);
    assert_eq!(
        page.value(
            "all('tr[data-about] a').filter((link) => document.querySelector(link.hash)).length"
        ),
        12
    );
}

#[test]
#[ignore = "needs Chromium; run make test"]
fn on_a_phone_a_tap_does_the_same_and_names_stay_in_view() {
    let sandbox = Sandbox::new();
    let page = sweep(&sandbox, Screen::Phone);
    assert_eq!(page.value("document.documentElement.scrollWidth"), 390);
    let left_of_names = format!("all({NAMES:?})[0].getBoundingClientRect().left");
    let unscrolled = page.value(&left_of_names);
    assert_above(
        number(&page.value("(all('.scroll')[0].scrollLeft = 999, all('.scroll')[0].scrollLeft)")),
        100.0,
    );
    assert_eq!(page.value(&left_of_names), unscrolled);

    page.tap("circle[data-about]", VARIANT);
    assert_leads_to_row_and_details(&page);
}

#[test]
#[ignore = "needs Chromium; run make test"]
fn diverged_answers_open_side_by_side_with_their_first_difference_marked() {
    let sandbox = Sandbox::new();
    let page = page_of(
        &sandbox,
        &format!("score {SHORT} --chunks 2 --candidate {Q4},quant=q4_0"),
        Screen::Wide,
    );
    assert_eq!(page.texts(".pair mark"), [""; 0]);
    page.click("summary", "Diverged answers");
    let marks = page.texts(".pair mark");
    assert_ne!(marks[0], marks[1]);
    let top_of = |side: usize| {
        page.value(&format!(
            "all('.pair h3')[{side}].getBoundingClientRect().top"
        ))
    };
    assert_eq!(top_of(0), top_of(1));
}

#[test]
#[ignore = "needs Chromium; run make test"]
fn a_picks_page_opens_with_its_choice_and_a_command_to_copy() {
    let sandbox = Sandbox::new();
    let pick = format!("pick -m m.gguf -t 1 -c 128 --chunks 4 {GRID} --max-kld 9");
    let page = page_of(&sandbox, &pick, Screen::Wide);
    assert_says(&page.texts("h1 + p")[0], "Pick K=q4_0 V=q4_0:");
    assert_says(page.texts("svg text").concat(), "limit: 9");

    page.click(".code button", "Copy");
    wait_until(|| page.texts(".code button")[0] == "Copied");
    assert_eq!(page.clipboard(), sandbox.json(&pick)["verdict"]["settings"]);
}
