//! What the object around a field says about it.

use crate::label::Label;

/// The record that a field is in: an object, a block of lines or a table's row.
#[derive(Clone, Copy, Default, Hash)]
pub(crate) struct Record {
    /// The label of the key that holds the record.
    pub(crate) parent: Option<Label>,
    /// The label that another field gives as its value, as in `{"key": "dob", "value": …}`.
    described_as: Option<Label>,
    has_personal_field: bool,
    has_address_field: bool,
    has_thing_field: bool,
}

impl Record {
    pub(crate) fn under(parent: Option<Label>) -> Self {
        Self {
            parent,
            ..Self::default()
        }
    }

    /// Takes note of one of the record's fields. `value` is called only if it may be a label.
    pub(crate) fn add_field<'a>(&mut self, label: Label, value: impl FnOnce() -> &'a str) {
        match label {
            Label::Descriptor | Label::Name | Label::Thing if self.described_as.is_none() => {
                self.described_as = Label::of_key(value().trim_end_matches(['?', ':']));
            }
            Label::ThingAttribute => self.has_thing_field = true,
            // A shop or a hotel has an address too.
            Label::Street | Label::Address | Label::Postcode => self.has_address_field = true,
            Label::PersonAttribute
            | Label::PersonName
            | Label::BirthDate
            | Label::Document
            | Label::Ssn
            | Label::Handle => self.has_personal_field = true,
            _ => {}
        }
    }

    pub(super) fn is_of_a_person(self) -> bool {
        self.has_personal_field
            || matches!(
                self.parent,
                Some(Label::Role | Label::PersonName | Label::Street)
            )
    }

    pub(super) fn is_of_a_thing(self) -> bool {
        !self.is_of_a_person() && (self.has_thing_field || self.parent == Some(Label::Thing))
    }

    pub(super) fn is_of_an_address(self) -> bool {
        self.has_address_field || matches!(self.parent, Some(Label::Address | Label::Street))
    }

    /// Returns the label that a field named `value` or `number` has in this record.
    pub(super) fn label_of_value(self) -> Option<Label> {
        let mut labels = self.described_as.into_iter().chain(self.parent);
        labels.find(|label| label.is_personal() || *label == Label::Address)
    }
}
