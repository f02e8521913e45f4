//! `sum` that fails where DataFusion's wraps around.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, ArrowNativeTypeOp, AsArray, BooleanArray, PrimitiveArray};
use datafusion::arrow::compute::nullif;
use datafusion::arrow::datatypes::{
    ArrowPrimitiveType, DataType, Decimal128Type, Decimal256Type, FieldRef, Int64Type, UInt64Type,
};
use datafusion::common::exec_err;
use datafusion::error::Result;
use datafusion::functions_aggregate::sum::Sum;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::AggregateOrderSensitivity;
use datafusion::logical_expr::{Accumulator, AggregateUDFImpl, EmitTo, GroupsAccumulator, ReversedUDAF, Signature};
use datafusion::scalar::ScalarValue;

/// Takes its types from DataFusion's, and leaves floats and intervals to that.
#[derive(Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct CheckedSum(Sum);

fn totals_for(data_type: &DataType) -> Option<Box<dyn Totals>> {
    Some(match data_type {
        DataType::Int64 => Box::new(TypedTotals::<Int64Type>::new(data_type)),
        DataType::UInt64 => Box::new(TypedTotals::<UInt64Type>::new(data_type)),
        DataType::Decimal128(..) => Box::new(TypedTotals::<Decimal128Type>::new(data_type)),
        DataType::Decimal256(..) => Box::new(TypedTotals::<Decimal256Type>::new(data_type)),
        _ => return None,
    })
}

impl AggregateUDFImpl for CheckedSum {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        self.0.return_type(arguments)
    }

    fn state_fields(&self, arguments: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        self.0.state_fields(arguments)
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        AggregateOrderSensitivity::Insensitive
    }

    fn reverse_expr(&self) -> ReversedUDAF {
        ReversedUDAF::Identical
    }

    fn accumulator(&self, arguments: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        match totals_for(arguments.return_type()) {
            None => self.0.accumulator(arguments),
            Some(_) if arguments.is_distinct => Ok(Box::new(DistinctTotal(self.0.accumulator(arguments)?))),
            Some(totals) => Ok(Box::new(OneTotal(totals))),
        }
    }

    fn create_sliding_accumulator(&self, arguments: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        match totals_for(arguments.return_type()) {
            Some(totals) if !arguments.is_distinct => Ok(Box::new(OneTotal(totals))),
            _ => self.0.create_sliding_accumulator(arguments),
        }
    }

    fn groups_accumulator_supported(&self, arguments: AccumulatorArgs) -> bool {
        self.0.groups_accumulator_supported(arguments)
    }

    fn create_groups_accumulator(&self, arguments: AccumulatorArgs) -> Result<Box<dyn GroupsAccumulator>> {
        match totals_for(arguments.return_type()) {
            Some(totals) => Ok(Box::new(GroupTotals(totals))),
            None => self.0.create_groups_accumulator(arguments),
        }
    }
}

/// The sums of some groups, whatever their type.
trait Totals: std::fmt::Debug + Send + Sync {
    /// `groups` has one for each of `values`, or is empty if they all belong to the first.
    fn add(&mut self, values: &ArrayRef, groups: &[usize], group_count: usize) -> Result<()>;

    /// Takes values out of the first group.
    fn subtract(&mut self, values: &ArrayRef) -> Result<()>;

    fn first(&mut self) -> Result<ScalarValue>;

    fn take(&mut self, groups: EmitTo) -> Result<ArrayRef>;

    /// Each value as the sum of a group of its own. A decimal has more digits as a sum.
    fn as_sums(&self, values: &ArrayRef) -> ArrayRef;

    fn bytes(&self) -> usize;
}

#[derive(Debug)]
struct TypedTotals<T: ArrowPrimitiveType> {
    data_type: DataType,
    /// Each sum, and how many values it is of. With none it is NULL.
    sums: Vec<(T::Native, u64)>,
}

fn overflow<T>(data_type: &DataType) -> Result<T> {
    exec_err!("a sum is too large for {data_type}: cast its values to a larger type, such as DECIMAL(38,0) or DOUBLE")
}

impl<T: ArrowPrimitiveType> TypedTotals<T> {
    fn new(data_type: &DataType) -> Self {
        Self { data_type: data_type.clone(), sums: Vec::new() }
    }

    fn to_array(&self, sums: &[(T::Native, u64)]) -> Result<ArrayRef> {
        let sums: PrimitiveArray<T> = sums.iter().map(|&(sum, count)| (count > 0).then_some(sum)).collect();
        let sums: ArrayRef = Arc::new(sums.with_data_type(self.data_type.clone()));
        let fits = match self.data_type {
            DataType::Decimal128(digits, _) => sums.as_primitive::<Decimal128Type>().validate_decimal_precision(digits),
            DataType::Decimal256(digits, _) => sums.as_primitive::<Decimal256Type>().validate_decimal_precision(digits),
            _ => Ok(()),
        };
        if fits.is_ok() { Ok(sums) } else { overflow(&self.data_type) }
    }
}

impl<T: ArrowPrimitiveType + std::fmt::Debug> Totals for TypedTotals<T> {
    fn add(&mut self, values: &ArrayRef, groups: &[usize], group_count: usize) -> Result<()> {
        self.sums.resize(group_count, (T::Native::ZERO, 0));
        let values = values.as_primitive::<T>();
        for (row, &value) in values.values().iter().enumerate().filter(|&(row, _)| values.is_valid(row)) {
            let (sum, count) = &mut self.sums[groups.get(row).copied().unwrap_or(0)];
            let Ok(larger) = sum.add_checked(value) else { return overflow(&self.data_type) };
            *sum = larger;
            *count += 1;
        }
        Ok(())
    }

    fn subtract(&mut self, values: &ArrayRef) -> Result<()> {
        for value in values.as_primitive::<T>().iter().flatten() {
            let (sum, count) = &mut self.sums[0];
            let Ok(smaller) = sum.sub_checked(value) else { return overflow(&self.data_type) };
            *sum = smaller;
            *count -= 1;
        }
        Ok(())
    }

    fn first(&mut self) -> Result<ScalarValue> {
        self.sums.resize(1, (T::Native::ZERO, 0));
        ScalarValue::try_from_array(&self.to_array(&self.sums)?, 0)
    }

    fn take(&mut self, groups: EmitTo) -> Result<ArrayRef> {
        let taken = groups.take_needed(&mut self.sums);
        self.to_array(&taken)
    }

    fn as_sums(&self, values: &ArrayRef) -> ArrayRef {
        Arc::new(values.as_primitive::<T>().clone().with_data_type(self.data_type.clone()))
    }

    fn bytes(&self) -> usize {
        self.sums.capacity() * size_of::<(T::Native, u64)>()
    }
}

#[derive(Debug)]
struct OneTotal(Box<dyn Totals>);

impl Accumulator for OneTotal {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.0.add(&values[0], &[], 1)
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.update_batch(states)
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.0.subtract(&values[0])
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        self.0.first()
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![self.0.first()?])
    }

    fn size(&self) -> usize {
        self.0.bytes()
    }
}

/// DataFusion's accumulator gathers the distinct values, and this adds them up.
#[derive(Debug)]
struct DistinctTotal(Box<dyn Accumulator>);

impl Accumulator for DistinctTotal {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.0.update_batch(values)
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.0.merge_batch(states)
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let distinct = self.0.state()?[0].to_array()?.as_list::<i32>().value(0);
        let Some(mut totals) = totals_for(distinct.data_type()) else { return self.0.evaluate() };
        totals.add(&distinct, &[], 1)?;
        totals.first()
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        self.0.state()
    }

    fn size(&self) -> usize {
        self.0.size()
    }
}

struct GroupTotals(Box<dyn Totals>);

/// `values`, with NULL where `filter` is not true.
fn filtered(values: &ArrayRef, filter: Option<&BooleanArray>) -> Result<ArrayRef> {
    let Some(filter) = filter else { return Ok(values.clone()) };
    let is_left_out: BooleanArray = filter.iter().map(|passes| Some(passes != Some(true))).collect();
    Ok(nullif(values, &is_left_out)?)
}

impl GroupsAccumulator for GroupTotals {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        group_count: usize,
    ) -> Result<()> {
        self.0.add(&filtered(&values[0], filter)?, groups, group_count)
    }

    fn merge_batch(&mut self, states: &[ArrayRef], groups: &[usize], group_count: usize) -> Result<()> {
        self.0.add(&states[0], groups, group_count)
    }

    fn convert_to_state(&self, values: &[ArrayRef], filter: Option<&BooleanArray>) -> Result<Vec<ArrayRef>> {
        let values = filtered(&values[0], filter)?;
        Ok(vec![self.0.as_sums(&values)])
    }

    fn evaluate(&mut self, groups: EmitTo) -> Result<ArrayRef> {
        self.0.take(groups)
    }

    fn state(&mut self, groups: EmitTo) -> Result<Vec<ArrayRef>> {
        Ok(vec![self.0.take(groups)?])
    }

    fn size(&self) -> usize {
        self.0.bytes()
    }
}
