//! Declares things in Rust and in C++ at once.
//!
//! `shared!` takes constants, enums and structs, emits them as Rust, and defines a function `header` that returns
//! them as C++. There a constant `MAX_RINGS` is `kMaxRings`, and a variant `Plain` is `kPlain`. The header asserts
//! Rust's size, alignment and offsets for each struct, so a compiler that would lay it out otherwise stops.

use heck::ToUpperCamelCase;
use std::marker::PhantomData;
use std::sync::atomic::{AtomicU32, AtomicU64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// A type that a shared struct may hold.
pub trait CType {
    /// The C++ declaration of `name` with this type.
    fn declare(name: &str) -> String;
}

macro_rules! c_types {
    ($($rust:ty => $c:literal),*) => {
        $(impl CType for $rust {
            fn declare(name: &str) -> String {
                format!("{} {name}", $c)
            }
        })*
    };
}
c_types!(u8 => "unsigned char", i32 => "int", u32 => "u32", u64 => "u64", AtomicU32 => "u32", AtomicU64 => "u64");

impl<T: CType, const LENGTH: usize> CType for [T; LENGTH] {
    fn declare(name: &str) -> String {
        T::declare(&format!("{name}[{LENGTH}]"))
    }
}

/// An enum of the recording's model, whose numbers C++ uses too.
pub trait Mirrored: Copy + 'static {
    /// In the order of their numbers, each with its name in C++.
    const VARIANTS: &'static [(Self, &'static str)];

    fn number(self) -> u32;
}

/// A field that holds an `E`. Another process may have written it, so it may hold any number.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(transparent)]
pub struct Number<E>(u32, PhantomData<E>);

impl<E: Mirrored> Number<E> {
    pub fn get(self) -> Option<E> {
        E::VARIANTS.get(self.0 as usize).map(|&(variant, _)| variant)
    }
}

impl<E: Mirrored> From<E> for Number<E> {
    fn from(variant: E) -> Self {
        Number(variant.number(), PhantomData)
    }
}

impl<E: CType> CType for Number<E> {
    fn declare(name: &str) -> String {
        E::declare(name)
    }
}

/// A type that a shared constant may have.
pub trait Constant {
    fn define(&self, name: &str) -> String;
}

macro_rules! integer_constants {
    ($($rust:ty => $c:literal),*) => {
        $(impl Constant for $rust {
            fn define(&self, name: &str) -> String {
                // The braces refuse a value that does not fit.
                format!("constexpr {} {name}{{{self}ull}};\n", $c)
            }
        })*
    };
}
// Device code counts in 32 bits.
integer_constants!(u8 => "u32", u32 => "u32", usize => "u32", u64 => "u64");

impl Constant for &str {
    fn define(&self, name: &str) -> String {
        format!("constexpr char {name}[] = {self:?};\n")
    }
}

pub struct Layout {
    pub name: &'static str,
    pub size: usize,
    pub alignment: usize,
    /// If it is the body of a message.
    pub kind: Option<u32>,
    pub fields: Vec<Field>,
}

pub struct Field {
    pub name: &'static str,
    pub declaration: String,
    pub offset: usize,
}

/// The declarations of one C++ header.
#[derive(Default)]
pub struct Header(String);

impl Header {
    pub fn constant(&mut self, name: &str, value: impl Constant) {
        self.0 += &value.define(&format!("k{}", name.to_upper_camel_case()));
    }

    pub fn enumeration<Base: CType>(&mut self, name: &str, variants: &[(&str, u64)]) {
        self.0 += &format!("enum {name} : {}{{\n", Base::declare(""));
        for (variant, number) in variants {
            self.0 += &format!("  {variant} = {number},\n");
        }
        self.0 += "};\n";
    }

    pub fn mirror<E: Mirrored>(&mut self, name: &str) {
        let mut variants = Vec::new();
        for (place, &(variant, c_name)) in (0..).zip(E::VARIANTS) {
            assert_eq!(u64::from(variant.number()), place, "{c_name} is out of order");
            variants.push((c_name, place));
        }
        self.enumeration::<u32>(name, &variants);
    }

    pub fn structure(&mut self, Layout { name, size, alignment, kind, fields }: Layout) {
        self.0 += &format!("struct alignas({alignment}) {name} {{\n");
        if let Some(kind) = kind {
            self.0 += &format!("  static constexpr u32 kKind = {kind};\n");
        }
        for field in &fields {
            self.0 += &format!("  {};\n", field.declaration);
        }
        self.0 += "};\n";
        // An empty struct takes a byte in C++, which is never sent.
        self.0 +=
            &format!("static_assert(sizeof({name}) == {} && alignof({name}) == {alignment});\n", size.max(1));
        for field in &fields {
            self.0 +=
                &format!("static_assert(__builtin_offsetof({name}, {}) == {});\n", field.name, field.offset);
        }
    }

    pub fn into_text(self, namespace: &str, includes: &[&str]) -> String {
        let mut text = String::from("// Generated from src/abi, which explains it.\n#pragma once\n");
        for include in includes {
            text += &format!("#include \"{include}\"\n");
        }
        text += "namespace cudainstr {\nusing u32 = unsigned;\nusing u64 = unsigned long long;\n}\n";
        text + &format!("namespace {namespace} {{\n{}}}\n", self.0)
    }
}

/// Takes these items, each after those that it uses:
///
/// - `pub const NAME: type = value;`
/// - `pub enum Name: base { .. }`
/// - `mirror Name = VARIANTS;` for an enum that the model defines
/// - `pub struct Name { .. }`, which may have a `derive` and then a `repr(align)`
/// - `pub message Name = kind { .. }`, a struct that travels as the body of a message, and so has no padding
macro_rules! shared {
    (@items $header:ident [$($steps:tt)*]) => {
        pub(super) fn header() -> $crate::abi::header::Header {
            let mut $header = $crate::abi::header::Header::default();
            $($steps)*
            $header
        }
    };
    (@items $header:ident [$($steps:tt)*]
        $(#[doc = $doc:literal])* pub const $name:ident: $ty:ty = $value:expr; $($rest:tt)*
    ) => {
        $(#[doc = $doc])*
        pub const $name: $ty = $value;
        shared!(@items $header [$($steps)* $header.constant(stringify!($name), $name);] $($rest)*);
    };
    (@items $header:ident [$($steps:tt)*]
        $(#[doc = $doc:literal])* pub enum $name:ident: $base:ident {
            $($(#[doc = $variant_doc:literal])* $variant:ident $(= $number:expr)?,)*
        }
        $($rest:tt)*
    ) => {
        $(#[doc = $doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[repr($base)]
        pub enum $name {
            $($(#[doc = $variant_doc])* $variant $(= $number)?,)*
        }
        shared!(@items $header [
            $($steps)*
            let variants = [$((concat!("k", stringify!($variant)), $name::$variant as u64)),*];
            $header.enumeration::<$base>(stringify!($name), &variants);
        ] $($rest)*);
    };
    (@items $header:ident [$($steps:tt)*] mirror $name:ident = $variants:expr; $($rest:tt)*) => {
        impl $crate::abi::header::Mirrored for $name {
            const VARIANTS: &'static [(Self, &'static str)] = $variants;

            fn number(self) -> u32 {
                self as u32
            }
        }
        shared!(@c_type $name);
        shared!(@items $header [
            $($steps)* $header.mirror::<$name>(stringify!($name));
        ] $($rest)*);
    };
    (@items $header:ident [$($steps:tt)*]
        $(#[doc = $doc:literal])* $(#[derive($($derived:path),*)])? $(#[repr(align($alignment:literal))])?
        pub struct $name:ident { $($(#[doc = $field_doc:literal])* pub $field:ident: $ty:ty,)* }
        $($rest:tt)*
    ) => {
        $(#[doc = $doc])*
        $(#[derive($($derived),*)])?
        #[repr(C $(, align($alignment))?)]
        pub struct $name {
            $($(#[doc = $field_doc])* pub $field: $ty,)*
        }
        shared!(@c_type $name);
        shared!(@items $header [
            $($steps)* $header.structure(shared!(@layout $name, None, $($field: $ty,)*));
        ] $($rest)*);
    };
    (@items $header:ident [$($steps:tt)*]
        $(#[doc = $doc:literal])*
        pub message $name:ident = $kind:literal { $($(#[doc = $field_doc:literal])* pub $field:ident: $ty:ty,)* }
        $($rest:tt)*
    ) => {
        $(#[doc = $doc])*
        #[derive(Clone, Copy, zerocopy::FromBytes, zerocopy::IntoBytes, zerocopy::Immutable)]
        #[repr(C)]
        pub struct $name {
            $($(#[doc = $field_doc])* pub $field: $ty,)*
        }
        impl $crate::abi::framing::Body for $name {
            const KIND: u32 = $kind;
        }
        shared!(@c_type $name);
        shared!(@items $header [
            $($steps)* $header.structure(shared!(@layout $name, Some($kind), $($field: $ty,)*));
        ] $($rest)*);
    };
    (@c_type $name:ident) => {
        impl $crate::abi::header::CType for $name {
            fn declare(name: &str) -> String {
                format!("{} {name}", stringify!($name))
            }
        }
    };
    (@layout $name:ident, $kind:expr, $($field:ident: $ty:ty,)*) => {
        $crate::abi::header::Layout {
            name: stringify!($name),
            size: size_of::<$name>(),
            alignment: align_of::<$name>(),
            kind: $kind,
            fields: vec![$($crate::abi::header::Field {
                name: stringify!($field),
                declaration: <$ty as $crate::abi::header::CType>::declare(stringify!($field)),
                offset: std::mem::offset_of!($name, $field),
            }),*],
        }
    };
    (@items $header:ident $steps:tt $($rest:tt)*) => {
        compile_error!(concat!("this cannot be shared with C++: ", stringify!($($rest)*)));
    };
    ($($items:tt)*) => {
        shared!(@items header [] $($items)*);
    };
}
pub(super) use shared;
