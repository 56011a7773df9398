mod compare;
mod data_type;
mod decimal;
mod iso;
