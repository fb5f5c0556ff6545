//! Places and rectangles, in CSS pixels from the top left corner.

/// A point on the canvas. `y` grows downwards.
#[derive(Clone, Copy)]
pub struct Place {
    pub x: f64,
    pub y: f64,
}

impl Place {
    pub fn new(x: f64, y: f64) -> Self {
        Self { x, y }
    }

    /// The place that lies so far to the right of this one, and so far below it.
    pub fn moved(self, right: f64, down: f64) -> Self {
        Self::new(self.x + right, self.y + down)
    }

    pub fn distance_to(self, other: Self) -> f64 {
        (other.x - self.x).hypot(other.y - self.y)
    }

    /// Places at most `spacing` apart on the way to `end`, which is not among them.
    pub fn steps_to(self, end: Self, spacing: f64) -> Vec<Self> {
        let steps = (self.distance_to(end) / spacing).ceil();
        let at = |step: u32| {
            let share = f64::from(step) / steps;
            self.moved(share * (end.x - self.x), share * (end.y - self.y))
        };
        (0..steps as u32).map(at).collect()
    }
}

/// An upright rectangle on the canvas.
#[derive(Clone, Copy)]
pub struct Rect {
    pub left: f64,
    pub top: f64,
    pub right: f64,
    pub bottom: f64,
}

impl Rect {
    /// The square that extends `reach` to each side of `centre`.
    pub fn around(centre: Place, reach: f64) -> Self {
        Self {
            left: centre.x - reach,
            top: centre.y - reach,
            right: centre.x + reach,
            bottom: centre.y + reach,
        }
    }

    pub fn width(&self) -> f64 {
        self.right - self.left
    }

    pub fn height(&self) -> f64 {
        self.bottom - self.top
    }

    pub fn centre(&self) -> Place {
        Place {
            x: (self.left + self.right) / 2.0,
            y: (self.top + self.bottom) / 2.0,
        }
    }

    /// Its place that is nearest to another.
    pub fn nearest_to(&self, place: Place) -> Place {
        Place::new(
            place.x.max(self.left).min(self.right),
            place.y.max(self.top).min(self.bottom),
        )
    }

    /// Whether all of `inner` lies inside this one.
    pub fn contains(&self, inner: &Self) -> bool {
        inner.left >= self.left
            && inner.right <= self.right
            && inner.top >= self.top
            && inner.bottom <= self.bottom
    }

    /// Whether the two at most touch.
    pub fn is_clear_of(&self, other: &Self) -> bool {
        self.right <= other.left
            || other.right <= self.left
            || self.bottom <= other.top
            || other.bottom <= self.top
    }
}
